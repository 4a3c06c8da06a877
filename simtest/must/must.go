// Package must is for the steps of a test that are not under test: key := must.Get(generate()).
package must

// Get returns v, or panics with err. It takes no testing.TB, because Go spreads a call's two results only over
// a whole argument list; the stack trace names the call.
func Get[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
