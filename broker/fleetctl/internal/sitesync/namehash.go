package sitesync

import (
	"crypto/sha1"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"strings"
)

// nameHash is OpenSSL's X509_NAME_hash of a DER name: SHA-1 over its sets, without
// the outer sequence, with each text as UTF-8 and its ASCII case and spaces folded.
func nameHash(name []byte) (uint32, error) {
	var sets pkix.RDNSequence
	if _, err := asn1.Unmarshal(name, &sets); err != nil {
		return 0, err
	}
	sum := sha1.New()
	for _, set := range sets {
		for i, attribute := range set {
			if text, ok := attribute.Value.(string); ok {
				set[i].Value = asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: foldASCII(text)}
			}
		}
		der, err := asn1.Marshal(set)
		if err != nil {
			return 0, err
		}
		sum.Write(der)
	}
	return binary.LittleEndian.Uint32(sum.Sum(nil)), nil
}

func foldASCII(text string) []byte {
	folded := []byte(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) }), " "))
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c + 'a' - 'A'
		}
	}
	return folded
}
