package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/protocol"
)

func TestSoakLargeMessage(t *testing.T) {
	size := 16 << 20
	if os.Getenv("IMAGO_SOAK") == "1" {
		size = 256 << 20
	}
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for name, echo := range map[string]func(*testing.T, string, []byte) ([]byte, error){"client": echoByClient, "text": echoByText(false), "pipelined": echoByText(true)} {
		t.Run(name, func(t *testing.T) {
			broker := process.Start(t, process.Options{Config: fmt.Sprintf("limits: {max_message: %d}", size)})
			idle := peakResident(t, broker.PID())
			if got, err := echo(t, broker.Addr, payload); err != nil || !bytes.Equal(got, payload) {
				t.Fatalf("read back %d bytes that are not the message: %v", len(got), err)
			}
			growth := float64(peakResident(t, broker.PID())-idle) / float64(size)
			if t.Logf("peak memory: %d MiB idle, and %.2f times the %d MiB message", idle>>20, growth, size>>20); growth > 2.75 {
				t.Error("a third copy is being kept")
			}
		})
	}
}

// peakResident counts mapped pages of files too.
func peakResident(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	if _, scanErr := fmt.Sscan(peak, &kib); err != nil || scanErr != nil {
		t.Fatal(errors.Join(err, scanErr))
	}
	return kib << 10
}

func echoByClient(t *testing.T, addr string, payload []byte) ([]byte, error) {
	client, err := imago.Dial(t.Context(), addr, imago.WithTimeout(5*time.Minute))
	if err != nil {
		return nil, err
	}
	t.Cleanup(client.Close)
	producer, err := client.NewProducer(t.Context(), "large", imago.ProducerConfig{})
	if err != nil {
		return nil, err
	}
	if _, err := producer.Publish(t.Context(), imago.Message{Payload: payload}); err != nil {
		return nil, err
	}
	reader, err := client.NewReader(t.Context(), "large", 0, imago.ReaderConfig{})
	if err != nil {
		return nil, err
	}
	record, err := reader.Next(t.Context())
	if err != nil {
		return nil, err
	}
	return record.Payload, nil
}

func echoByText(pipelined bool) func(*testing.T, string, []byte) ([]byte, error) {
	return func(t *testing.T, addr string, payload []byte) ([]byte, error) {
		return echoText(t, addr, payload, pipelined)
	}
}

func echoText(t *testing.T, addr string, payload []byte, pipelined bool) ([]byte, error) {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	replies := protocol.NewReplyReader(conn)
	ask := func(last *protocol.Verb, request ...[]byte) ([]byte, error) {
		if _, err := (*net.Buffers)(&request).WriteTo(conn); err != nil {
			return nil, err
		}
		for {
			switch f, err := replies.Next(); {
			case err != nil:
				return nil, err
			case f.Err != nil:
				return nil, f.Err
			case f.Verb == last:
				return f.Payload, nil
			}
		}
	}
	pub, get := fmt.Appendf(nil, "PUB large %d\n", len(payload)), "GET large 0 0\nQUIT\n"
	if pipelined {
		return ask(protocol.Msg, pub, payload, []byte("\n"+get))
	}
	if _, err := ask(protocol.OK, pub, payload, []byte("\n")); err != nil {
		return nil, err
	}
	return ask(protocol.Msg, []byte(get))
}
