// The contract app: a handler, a middleware and a socket listener.
package main

import (
	secure "crypto/rand"
	"fmt"
	"io"
	"math/rand"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"hostler"
	"hostler/kv"
	"hostler/socket"
	"hostler/sqlite"
)

var (
	database = sqlite.Open()
	count    int
)

func init() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", inspect)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "Hello from Hostler!\n") })
	mux.HandleFunc("POST /echo", func(w http.ResponseWriter, r *http.Request) { w.Write(must(io.ReadAll(r.Body))) })
	mux.HandleFunc("POST /length", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, must(io.Copy(io.Discard, r.Body))) })
	mux.HandleFunc("/stream", stream)
	mux.HandleFunc("/break", func(w http.ResponseWriter, _ *http.Request) {
		first(w)
		misbehave()
	})
	mux.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) {
		count++
		fmt.Fprint(w, count)
	})
	mux.HandleFunc("/config/{key}", config)
	mux.HandleFunc("PUT /kv/{key}", store)
	mux.HandleFunc("GET /kv/{key}", load)
	mux.HandleFunc("/sql", query)
	mux.HandleFunc("/fetch", fetch)
	mux.HandleFunc("/log", func(http.ResponseWriter, *http.Request) {
		fmt.Println("to stdout")
		fmt.Fprintln(os.Stderr, "to stderr")
	})
	mux.HandleFunc("/throw", func(http.ResponseWriter, *http.Request) { misbehave() })
	mux.HandleFunc("/random", func(w http.ResponseWriter, _ *http.Request) {
		var secret [16]byte
		secure.Read(secret[:])
		fmt.Fprintf(w, "%d %x", rand.Int(), secret)
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, _ *http.Request) {
		if err := socket.Accept(w); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
	hostler.Handle(mux)
	hostler.Middleware(gate)
	socket.Listen(answer)
}

func main() {}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func misbehave() { panic("thrown on purpose") }

func inspect(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.URL.Path, "/inspect") {
		http.NotFound(w, r)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: "a", Value: "1"})
	http.SetCookie(w, &http.Cookie{Name: "b", Value: "2"})
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, "method=%s\ntarget=%s\nprobe=%s\n", r.Method, r.URL.RequestURI(), r.Header.Get("X-Probe"))
}

func first(w http.ResponseWriter) {
	io.WriteString(w, "one\n")
	w.(http.Flusher).Flush()
}

// The pause is on another goroutine, which shows that the scheduler runs within a request.
func stream(w http.ResponseWriter, _ *http.Request) {
	first(w)
	lines := make(chan string)
	go func() {
		time.Sleep(300 * time.Millisecond)
		lines <- "two\n"
	}()
	io.WriteString(w, <-lines)
}

func config(w http.ResponseWriter, r *http.Request) {
	if value, ok := hostler.Config(r.PathValue("key")); ok {
		io.WriteString(w, value)
	} else {
		http.NotFound(w, r)
	}
}

func store(w http.ResponseWriter, r *http.Request) {
	check(kv.Set(r.PathValue("key"), must(io.ReadAll(r.Body)), 0))
	w.WriteHeader(http.StatusNoContent)
}

func load(w http.ResponseWriter, r *http.Request) {
	if value := must(kv.Get(r.PathValue("key"))); value != nil {
		w.Write(value)
	} else {
		http.NotFound(w, r)
	}
}

func query(w http.ResponseWriter, _ *http.Request) {
	var sum int
	check(database.QueryRow("SELECT ? + 1", 41).Scan(&sum))
	fmt.Fprint(w, sum)
}

func fetch(w http.ResponseWriter, r *http.Request) {
	response, err := http.Post(r.URL.RawQuery, "text/plain", strings.NewReader("ping"))
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		io.WriteString(w, "failed")
		return
	}
	defer response.Body.Close()
	w.WriteHeader(response.StatusCode)
	must(io.Copy(w, response.Body))
}

func answer(event socket.Event) error {
	switch event := event.(type) {
	case socket.Text:
		seen, _ := strconv.Atoi(string(must(socket.State())))
		number := strconv.Itoa(seen + 1)
		check(socket.SetState([]byte(number)))
		return socket.Send(socket.Text(number+":") + event)
	case socket.Binary:
		return socket.Send(event)
	}
	return nil
}

func gate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header["X-Deny"] != nil {
			w.WriteHeader(http.StatusForbidden)
			io.WriteString(w, "denied")
			return
		}
		name, _ := hostler.Setting("name")
		r.Header.Set("X-Probe", name)
		next.ServeHTTP(w, r)
		w.Header().Add("X-Trail", name)
	})
}
