package server

import (
	"crypto/tls"
	"strings"
	"testing"
)

func BenchmarkRoundTrip(b *testing.B) {
	benchmarkExchange(b, "PING\r\n", 1)
}

func BenchmarkBulk(b *testing.B) {
	benchmarkExchange(b, sized("sum", filler[:256<<10]), 16)
}

func benchmarkExchange(b *testing.B, request string, depth int) {
	for name, config := range map[string]*tls.Config{"tcp": nil, "tls": serverTLS} {
		b.Run(name, func(b *testing.B) {
			c := serve(b, listen(b), Options{TLS: config}).connect()
			requests := []byte(strings.Repeat(request, depth))
			b.SetBytes(int64(len(requests)))
			b.ReportAllocs()
			for b.Loop() {
				_, err := c.Write(requests)
				for i := 0; i < depth && err == nil; i++ {
					_, err = c.in.ReadSlice('\n')
				}
				check(b, err)
			}
		})
	}
}
