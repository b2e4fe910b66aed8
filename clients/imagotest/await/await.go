// Package await lets a test wait for a condition that no event announces.
//
// It imports nothing of imago, so any package's own tests may use it.
package await

import (
	"testing"
	"time"
)

// Patience is how long a condition may take. It is generous, as only a failing test spends it.
const Patience = 2 * time.Minute

// Until polls a condition, and fails the test if it does not come to hold.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !Holds(holds) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

// Holds polls a condition, ever less often, and reports whether it came to hold.
func Holds(condition func() bool) bool {
	const shortest, longest = time.Millisecond, 20 * time.Millisecond
	deadline := time.Now().Add(Patience)
	for pause := shortest; !condition(); pause = min(pause+pause/4, longest) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
