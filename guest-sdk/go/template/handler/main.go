package main

import (
	"io"
	"net/http"

	"hostler"
)

func hello(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	io.WriteString(w, "Hello from Hostler!\n")
}

func init() { hostler.Handle(http.HandlerFunc(hello)) }

// The host calls the handler, and never main.
func main() {}
