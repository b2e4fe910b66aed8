package nats

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/imagomq/imago/protocol"
)

// apiError is an error of the JetStream API. Clients tell them apart by Number.
type apiError struct {
	Status      int    `json:"code"`
	Number      int    `json:"err_code"`
	Description string `json:"description"`
}

var (
	errBadRequest       = &apiError{http.StatusBadRequest, 10003, "bad request"}
	errUnavailable      = &apiError{http.StatusServiceUnavailable, 10008, "JetStream system temporarily unavailable"}
	errConsumerConfig   = &apiError{http.StatusInternalServerError, 10012, "the consumer cannot be created"}
	errNoConsumer       = &apiError{http.StatusNotFound, 10014, "consumer not found"}
	errConsumerName     = &apiError{http.StatusBadRequest, 10017, "consumer name in subject does not match durable name in request"}
	errInvalidJSON      = &apiError{http.StatusBadRequest, 10025, "invalid JSON"}
	errTooManyConsumers = &apiError{http.StatusBadRequest, 10026, "maximum consumers limit reached"}
	errNoMessage        = &apiError{http.StatusNotFound, 10037, "no message found"}
	errStreamConfig     = &apiError{http.StatusInternalServerError, 10052, "the stream's configuration is invalid"}
	errMessageTooLarge  = &apiError{http.StatusBadRequest, 10054, "message size exceeds maximum allowed"}
	errStreamName       = &apiError{http.StatusBadRequest, 10056, "stream name in subject does not match request"}
	errStreamExists     = &apiError{http.StatusBadRequest, 10058, "stream name already in use with a different configuration"}
	errNoStream         = &apiError{http.StatusNotFound, 10059, "stream not found"}
	errWrongStream      = &apiError{http.StatusBadRequest, 10060, "expected stream does not match"}
	errOverlap          = &apiError{http.StatusBadRequest, 10065, "subjects overlap with an existing stream"}
	errStoreFailed      = &apiError{http.StatusServiceUnavailable, 10077, "the message was not stored"}
	errPurgeDenied      = &apiError{http.StatusInternalServerError, 10110, "stream purge not permitted"}
	errFilterMismatch   = &apiError{http.StatusBadRequest, 10131, "Consumer create request did not match filtered subject from create subject"}
	errBothFilters      = &apiError{http.StatusBadRequest, 10136, "consumer cannot have both FilterSubject and FilterSubjects specified"}
	errConsumerExists   = &apiError{http.StatusBadRequest, 10148, "consumer already exists"}
	errConsumerAbsent   = &apiError{http.StatusBadRequest, 10149, "consumer does not exist"}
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
