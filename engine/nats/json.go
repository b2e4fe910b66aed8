package nats

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/imagomq/imago/protocol"
)

// encode is for this package's own types, which always encode.
func encode[T any](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// decode reads a JSON object, which may be absent, into a struct. Any
// other field is refused by name, unless it is empty or has its value in usual: nothing that a
// client asks for is ignored.
func decode[T any](text []byte, into *T, usual map[string]string) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil
	}
	var given map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(text, into), json.Unmarshal(text, &given)); err != nil {
		return errInvalidJSON.saying("invalid JSON: %v", err)
	}
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(given, name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if value := given[name]; string(value) != usual[name] && !isEmpty(value) {
			return errBadRequest.saying("the field %s is not supported by imago, and here it is %s", protocol.Excerpt(name), protocol.Excerpt([]byte(value)))
		}
	}
	return nil
}

func isEmpty(value json.RawMessage) bool {
	switch string(value) {
	case "null", "false", "0", `""`, "[]":
		return true
	}
	var fields map[string]json.RawMessage
	return json.Unmarshal(value, &fields) == nil && !slices.ContainsFunc(slices.Collect(maps.Values(fields)), func(v json.RawMessage) bool { return !isEmpty(v) })
}
