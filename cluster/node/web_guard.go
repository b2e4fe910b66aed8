package node

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/protocol"
)

// visit is a request that has passed the guard.
type visit struct {
	*http.Request
	user *access.User // nil on a route that needs no right
}

// The page may load its own files and call its own API, and no string may become markup or script.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard stands before every route.
func (w *web) guard(r route) http.HandlerFunc {
	return func(out http.ResponseWriter, request *http.Request) {
		header := out.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")

		switch {
		case request.ContentLength != 0:
			header.Set("Connection", "close")
			http.Error(out, "no request here takes a body", http.StatusRequestEntityTooLarge)
		case r.right == protocol.RightNone:
			r.serve(out, visit{Request: request})
		case !w.knowsHost(request.Host):
			http.Error(out, "this broker is not known as "+protocol.Excerpt(request.Host)+
				"; use its IP address, or add the name to http_hosts in its configuration", http.StatusMisdirectedRequest)
		case fromOtherSite(request):
			http.Error(out, "another site may link to the console's front page alone; enter this address yourself", http.StatusForbidden)
		default:
			w.admit(out, request, r)
		}
	}
}

func (w *web) admit(out http.ResponseWriter, request *http.Request, r route) {
	user, err := w.login(request)
	if errors.Is(err, protocol.Denied) {
		out.Header().Set("WWW-Authenticate", `Basic realm="imago", charset="UTF-8"`)
		http.Error(out, err.Error(), http.StatusUnauthorized)
		return
	}
	if err == nil {
		err = user.Check(r.right, request.PathValue("topic"))
	}
	if err != nil {
		refuse(out, err)
		return
	}
	r.serve(out, visit{request, user})
}

func (w *web) login(request *http.Request) (*access.User, error) {
	users := w.node.broker.Settings().Users
	if len(users) == 0 {
		return access.Everyone, nil
	}
	name, password, given := request.BasicAuth()
	if !given {
		return nil, protocol.Denied.Errorf("log in as one of the broker's users, with HTTP Basic authentication")
	}
	user, err := users.Login(request.Context(), name, password)
	if errors.Is(err, protocol.Denied) {
		w.node.logger.Warn("refused a login", "client", request.RemoteAddr)
	}
	return user, err
}

// refuse answers with an error's code and sentence, under the nearest HTTP status.
func refuse(out http.ResponseWriter, err error) {
	refusal, status := protocol.AsError(err, protocol.Unavailable), http.StatusBadRequest
	switch code := refusal.Code; {
	case code == protocol.Denied:
		status = http.StatusForbidden
	case code == protocol.NoTopic || code == protocol.NoPartition || code == protocol.NoGroup:
		status = http.StatusNotFound
	case code == protocol.Corrupt:
		status = http.StatusInternalServerError
	case code.Retriable():
		status = http.StatusServiceUnavailable
	}
	http.Error(out, refusal.Error(), status)
}

// fromOtherSite reports whether a browser says that another site's page caused the request. That page
// could not read the answer, but could make the broker work for it.
func fromOtherSite(request *http.Request) bool {
	site := request.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && request.URL.Path != "/"
}

// hostNames are the names that the operator has given this broker.
func hostNames(c conf.Config) []string {
	names := append([]string{"localhost"}, c.HTTPHosts...)
	for _, address := range []string{c.HTTP, c.Listen, c.Advertise} {
		if host, _, _ := net.SplitHostPort(address); host != "" {
			names = append(names, host)
		}
	}
	if name, err := os.Hostname(); err == nil {
		names = append(names, name)
	}
	return names
}

// knowsHost stops DNS rebinding, in which a hostile page points its own name at this broker and so
// may read from it. An IP address cannot be rebound.
func (w *web) knowsHost(header string) bool {
	host := strings.TrimSuffix((&url.URL{Host: header}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	if tls := w.node.tls; tls != nil && tls.current.Load().certificate.Leaf.VerifyHostname(host) == nil {
		return true
	}
	return slices.ContainsFunc(w.names, func(name string) bool { return strings.EqualFold(strings.TrimSuffix(name, "."), host) })
}
