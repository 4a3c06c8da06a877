//go:build realparts

package blackbox

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/internal/rig"
)

// TestRealSessions gives each machine a swtpm, and has these commands more:
//
//	step-ca                 start step-ca at $CA_URL, made by "step ca init" the first time
//	nginx                   start nginx in front of the broker, and point $URL at it
//	certificate NAME FILE   save the certificate in the machine's TPM, read with tpm2-tools
//	software-host NAME      enrol a host whose key is in a file: NAME.key, NAME.pem and NAME.csr
//	ask-step-ca ROUTE NAME  post to step-ca with that host's certificate, and print the answer
//	outlive FILE...         wait until the certificates in the files have expired
func TestRealSessions(t *testing.T) {
	run(t, "testdata/real", (*rig.Site).Swtpm, map[string]command{
		"step-ca": func(s *session, _ []string) {
			if s.Getenv("CA_URL") == "" {
				address := rig.FreeAddress()
				s.Check(s.InitStepCA(address))
				s.Setenv("CA_URL", "https://"+address)
			}
			s.halt("step-ca")
			s.keep("step-ca")(s.StepCA(strings.TrimPrefix(s.Getenv("CA_URL"), "https://")))
		},
		"nginx": func(s *session, _ []string) {
			address := rig.FreeAddress()
			s.keep("nginx")(s.Nginx(address))
			s.Setenv("URL", "https://"+address)
		},
		"certificate": func(s *session, args []string) {
			s.Check(s.Exec("tpm2_nvread", "--tcti", "swtpm:path="+rig.Socket(args[0]), "--output", "nv.der", "0x01800100"))
			s.Check(s.Exec("openssl", "x509", "-inform", "der", "-in", "nv.der", "-out", args[1]))
		},
		"software-host": softwareHost,
		"ask-step-ca":   askStepCA,
		"outlive": func(s *session, files []string) {
			for _, file := range files {
				certs, err := trust.DecodePEM([]byte(s.ReadFile(file)))
				s.Check(err)
				time.Sleep(min(time.Until(certs[0].NotAfter)+time.Second, rig.Patience))
			}
		},
	})
}

func softwareHost(s *session, args []string) {
	client, err := s.SoftwareHosts()
	s.Check(err)
	defer client.CloseIdle()
	host := client.NewHost()
	s.Check(host.Enrol(protocol.Approval{Name: args[0]}))
	key, err := x509.MarshalPKCS8PrivateKey(host.Key)
	s.Check(err)
	for extension, data := range map[string][]byte{
		".key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		".pem": trust.EncodePEM(host.Cert, client.Bundle.Certificates[0].Raw),
		".csr": []byte(host.CSRPEM()),
	} {
		s.Check(os.WriteFile(s.File(args[0]+extension), data, 0o600))
	}
}

func askStepCA(s *session, args []string) {
	pair, err := tls.LoadX509KeyPair(s.File(args[1]+".pem"), s.File(args[1]+".key"))
	s.Check(err)
	root, err := trust.Load(s.File(rig.StepRoot))
	s.Check(err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: root.Roots, Certificates: []tls.Certificate{pair}}}}
	defer client.CloseIdleConnections()
	body := `{"csr": "` + strings.ReplaceAll(s.ReadFile(args[1]+".csr"), "\n", `\n`) + `"}`
	answer, err := client.Post(s.Getenv("CA_URL")+args[0], "application/json", strings.NewReader(body))
	s.Check(err)
	defer answer.Body.Close()
	_, err = io.Copy(s.Stdout(), io.MultiReader(strings.NewReader(answer.Status+"\n"), answer.Body))
	s.Check(err)
}
