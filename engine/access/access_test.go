package access

import (
	"errors"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/protocol"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		pattern, topic string
		want           bool
	}{
		{"orders", "orders", true}, {"orders", "orders.eu", false}, {"orders", "Orders", false},
		{"orders.*", "orders.eu.paid", true}, {"orders.*", "orders", false}, {"*.dead", "t.g.dead", true},
		{"a*b*c", "aXbYc", true}, {"a*b*c", "acb", false}, {"a*a", "a", false}, {"*", "", true}, {"orders*", "", false},
	} {
		if got := matches(test.pattern, test.topic); got != test.want {
			t.Errorf("%q on %q is %v", test.pattern, test.topic, got)
		}
	}
}

func TestLogin(t *testing.T) {
	password := strings.Repeat("p", 72)
	hash := credentials.Hash(password)
	users := Users{{Name: "app", PasswordHash: hash}}
	for range 2 { // the second time, the password is remembered
		for _, wrong := range [][2]string{{"app", ""}, {"app", password + "x"}, {"other", password}} {
			if u, err := users.Login(t.Context(), wrong[0], wrong[1]); u != nil || !errors.Is(err, protocol.Denied) {
				t.Errorf("%q logged in: %v", wrong, err)
			}
		}
		if u, err := users.Login(t.Context(), "app", password); u != users[0] || err != nil {
			t.Errorf("the right password got %v", err)
		}
	}
	if (Users{{Name: "app", PasswordHash: "changed"}}).Current(users[0]) != nil {
		t.Error("a login outlived its password")
	}
}
