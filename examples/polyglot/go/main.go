package main

import (
	"net/http"

	"hostler"
)

func sign(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Add("X-Seen-By", "go")
		next.ServeHTTP(w, r)
		w.Header().Add("X-Seen-By", "go")
	})
}

func init() { hostler.Middleware(sign) }

func main() {}
