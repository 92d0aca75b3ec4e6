package main

import (
	"net/http"

	"hostler"
)

func greet(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Hello", "from the middleware")
		next.ServeHTTP(w, r)
	})
}

func init() { hostler.Middleware(greet) }

// The host calls the middleware, and never main.
func main() {}
