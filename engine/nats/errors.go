package nats

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/imagomq/imago/protocol"
)

// apiError is an error of the JetStream API. Clients tell them apart by Number.
type apiError struct {
	Status      int    `json:"code"`
	Number      int    `json:"err_code"`
	Description string `json:"description"`
}

var (
	errBadRequest      = &apiError{http.StatusBadRequest, 10003, "bad request"}
	errUnavailable     = &apiError{http.StatusServiceUnavailable, 10008, "JetStream system temporarily unavailable"}
	errConsumerConfig  = &apiError{http.StatusInternalServerError, 10012, "the consumer cannot be created"}
	errNoConsumer      = &apiError{http.StatusNotFound, 10014, "consumer not found"}
	errConsumerName    = &apiError{http.StatusBadRequest, 10017, "consumer name in subject does not match durable name in request"}
	errInvalidJSON     = &apiError{http.StatusBadRequest, 10025, "invalid JSON"}
	errTooManyConsumer = &apiError{http.StatusBadRequest, 10026, "maximum consumers limit reached"}
	errNoMessage       = &apiError{http.StatusNotFound, 10037, "no message found"}
	errStreamConfig    = &apiError{http.StatusInternalServerError, 10052, "the stream's configuration is invalid"}
	errMessageTooLarge = &apiError{http.StatusBadRequest, 10054, "message size exceeds maximum allowed"}
	errStreamName      = &apiError{http.StatusBadRequest, 10056, "stream name in subject does not match request"}
	errStreamExists    = &apiError{http.StatusBadRequest, 10058, "stream name already in use with a different configuration"}
	errNoStream        = &apiError{http.StatusNotFound, 10059, "stream not found"}
	errWrongStream     = &apiError{http.StatusBadRequest, 10060, "expected stream does not match"}
	errOverlap         = &apiError{http.StatusBadRequest, 10065, "subjects overlap with an existing stream"}
	errStoreFailed     = &apiError{http.StatusServiceUnavailable, 10077, "the message was not stored"}
	errPurgeDenied     = &apiError{http.StatusInternalServerError, 10110, "stream purge not permitted"}
	errFilterMismatch  = &apiError{http.StatusBadRequest, 10131, "Consumer create request did not match filtered subject from create subject"}
	errBothFilters     = &apiError{http.StatusBadRequest, 10136, "consumer cannot have both FilterSubject and FilterSubjects specified"}
	errConsumerExists  = &apiError{http.StatusBadRequest, 10148, "consumer already exists"}
	errConsumerAbsent  = &apiError{http.StatusBadRequest, 10149, "consumer does not exist"}
)

func (e *apiError) Error() string { return e.Description }

func (e *apiError) saying(format string, args ...any) *apiError {
	return &apiError{e.Status, e.Number, fmt.Sprintf(format, args...)}
}

// asAPIError keeps the words of an error of the engine's.
func asAPIError(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	switch e := protocol.AsError(err, protocol.Unavailable); {
	case e.Code == protocol.NoTopic:
		return errNoStream
	case e.Code == protocol.NoGroup:
		return errNoConsumer
	case e.Code == protocol.Storage || e.Code == protocol.DiskFull:
		return errStoreFailed.saying("%v", e)
	case e.Code.Retriable():
		return errUnavailable.saying("%v", e)
	case e.Code == protocol.Denied:
		return &apiError{http.StatusForbidden, errBadRequest.Number, e.Error()}
	default:
		return errBadRequest.saying("%v", e)
	}
}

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
