package hostler

import "hostler/internal/abi"

//go:wasmimport hostler:http/context@0.1.0 config
func config(key string, out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 secret
func secret(name string, out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 setting
func setting(key string, out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 get
func get(key string, out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 set
func set(key, value string, out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 params
func params(out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 request-id
func requestID(out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 claims
func claims(out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 session
func session(out *abi.Out)

//go:wasmimport hostler:http/context@0.1.0 set-session
func setSession(text string, out *abi.Out)

func optional(call func(*abi.Out)) (text string, ok bool) {
	text = abi.Get(call, func(found abi.Option[abi.List]) string {
		ok = found.IsSome
		return found.Value.String()
	})
	return text, ok
}

func lookup(call func(string, *abi.Out), key string) (string, bool) {
	if abi.CheckNames(key) != nil {
		return "", false
	}
	return optional(func(out *abi.Out) { call(key, out) })
}

// Config reads the app's [config]. It and Secret work in init too; the rest need a request.
func Config(key string) (string, bool) { return lookup(config, key) }

// Secret reads what `hostler secrets` has set.
func Secret(name string) (string, bool) { return lookup(secret, name) }

// Setting reads the `with` table where the manifest uses this component.
func Setting(key string) (string, bool) { return lookup(setting, key) }

// Value reads what an earlier layer has attached to the request.
func Value(key string) (string, bool) { return lookup(get, key) }

// SetValue attaches a value for the rest of the chain.
func SetValue(key, value string) error {
	if err := abi.CheckNames(key, value); err != nil {
		return err
	}
	return abi.Do(func(out *abi.Out) { set(key, value, out) })
}

// Params are those of the manifest's route, percent-decoded.
func Params() map[string]string {
	return abi.Get(params, func(list abi.List) map[string]string {
		found := make(map[string]string, list.Len)
		for _, pair := range abi.View[[2]abi.List](list) {
			found[pair[0].String()] = pair[1].String()
		}
		return found
	})
}

// RequestID is the id that the app's log files this request under.
func RequestID() string { return abi.Get(requestID, abi.List.String) }

// Claims is the JSON object of the token that a `bearer` or `introspect` layer has verified.
func Claims() (string, bool) { return optional(claims) }

// Session is the text in the client's cookie, if a `session` layer has found its signature good.
func Session() (string, bool) { return optional(session) }

// SetSession stores one line, which the client can read and cannot change. Empty text ends the session.
func SetSession(text string) error {
	return abi.Do(func(out *abi.Out) { setSession(abi.Text(text), out) })
}
