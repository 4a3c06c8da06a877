package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
)

//go:embed static templates
var files embed.FS

// pages holds each template by its file's name, joined with the layout.
var pages = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(helpers).ParseFS(files, "templates/layout.html"))
	names, _ := fs.Glob(files, "templates/*.html")
	all := map[string]*template.Template{}
	for _, name := range names {
		all[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, name))
	}
	return all
})

// staticVersion changes with any static file, so that browsers may keep them for good.
var staticVersion = sync.OnceValue(func() string {
	names, _ := fs.Glob(files, "static/*")
	h := sha256.New()
	for _, name := range names {
		content, _ := files.ReadFile(name)
		h.Write(content)
	}
	return fmt.Sprintf("%.6x", h.Sum(nil))
})

func staticURL(file string) string { return "/static/" + file + "?" + staticVersion() }

func serveStatic(w http.ResponseWriter, r *http.Request) {
	// During an upgrade, an older replica may be asked for a newer one's file.
	if r.URL.RawQuery == staticVersion() {
		w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, files, "static/"+r.PathValue("file"))
}

// A section is one entry of the navigation. Icon is an SVG path in a 24 by 24 box.
type section struct {
	Title, Path, Icon string
	Current           bool
}

var sections = [...]section{
	{Title: "Queue", Path: "/queue", Icon: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5"},
	{Title: "Fleet", Path: "/hosts", Icon: "M3 4.5h18v12H3zM8 20h8M12 16.5V20"},
	{Title: "Invitations", Path: "/invitations", Icon: "M3 5.5h18v13H3zM3 7l9 6.5L21 7"},
	{Title: "Rollouts", Path: "/rollouts", Icon: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5"},
	{Title: "Audit", Path: "/audit", Icon: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3"},
	{Title: "Admins", Path: "/admins", Icon: "M12 4a4 4 0 100 8 4 4 0 000-8M4.5 20.5a7.5 5.5 0 0115 0"},
}

// render writes a whole page or, if its template fails, none of it.
func (v *visit) render(status int, page string, data any) {
	nav := sections
	for i := range nav {
		nav[i].Current = strings.HasPrefix(v.r.URL.Path, nav[i].Path) || page == "alerts" && nav[i].Path == "/hosts"
	}
	var out bytes.Buffer
	err := pages()[page].Execute(&out, struct {
		Name     string
		Sections []section
		Notice   *toned
		Page     any
	}{v.session.Name, nav[:], v.takeNotice(), data})
	if err != nil {
		status, text := v.explain(err)
		http.Error(v.w, text, status)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = out.WriteTo(v.w)
}
