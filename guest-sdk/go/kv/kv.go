// Package kv is the app's key-value store. Each call is atomic, and a write is on disk when it returns. A ttl of 0 keeps a
// key for good.
package kv

import (
	"time"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/kv@0.1.0 get
func get(key string, out *abi.Out)

//go:wasmimport hostler:http/kv@0.1.0 set
func set(key, value string, hasTTL bool, ttl uint64, out *abi.Out)

//go:wasmimport hostler:http/kv@0.1.0 delete
func remove(key string, out *abi.Out)

//go:wasmimport hostler:http/kv@0.1.0 increment
func increment(key string, by int64, hasTTL bool, ttl uint64, out *abi.Out)

//go:wasmimport hostler:http/kv@0.1.0 swap
func swap(key string, hasOld bool, old string, hasNew bool, new string, hasTTL bool, ttl uint64, out *abi.Out)

//go:wasmimport hostler:http/kv@0.1.0 keys
func keys(prefix string, hasAfter bool, after string, limit uint32, out *abi.Out)

func try[T, U any](key string, call func(*abi.Out), lift func(T) U) (value U, err error) {
	if err := abi.CheckNames(key); err != nil {
		return value, err
	}
	return abi.Try(call, lift)
}

// Get returns nil if there is no such key. An empty value is not nil.
func Get(key string) ([]byte, error) {
	return try(key, func(out *abi.Out) { get(key, out) }, func(found abi.Option[abi.List]) []byte {
		if !found.IsSome {
			return nil
		}
		return found.Value.Bytes()
	})
}

// Set replaces the value and its expiry.
func Set(key string, value []byte, ttl time.Duration) error {
	_, err := try(key, func(out *abi.Out) { set(key, abi.Raw(value), ttl != 0, abi.Millis(ttl), out) }, abi.Same[struct{}])
	return err
}

// Delete says whether there was such a key.
func Delete(key string) (bool, error) {
	return try(key, func(out *abi.Out) { remove(key, out) }, abi.Same[bool])
}

// Increment adds to a number in decimal text, and returns the sum. The ttl applies only if this makes the key.
func Increment(key string, by int64, ttl time.Duration) (int64, error) {
	return try(key, func(out *abi.Out) { increment(key, by, ttl != 0, abi.Millis(ttl), out) }, abi.Same[int64])
}

// Swap stores new if the value is old, and says whether it was. Nil stands for no such key.
func Swap(key string, old, new []byte, ttl time.Duration) (bool, error) {
	return try(key, func(out *abi.Out) {
		swap(key, old != nil, abi.Raw(old), new != nil, abi.Raw(new), ttl != 0, abi.Millis(ttl), out)
	}, abi.Same[bool])
}

// Keys returns up to limit keys, and at most 1,000, in the order of their bytes. For the next page, pass the last as after.
func Keys(prefix, after string, limit uint32) (found []string, hasMore bool, err error) {
	if err := abi.CheckNames(prefix, after); err != nil {
		return nil, false, err
	}
	type page struct {
		keys    abi.List
		hasMore bool
	}
	found, err = abi.Try(func(out *abi.Out) { keys(prefix, after != "", after, limit, out) }, func(page page) []string {
		hasMore = page.hasMore
		return page.keys.Strings()
	})
	return found, hasMore, err
}
