package engine_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/process"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
)

// killPayload follows from a message's number. Most go through the journal, and a few sync their own file.
func killPayload(number uint64) []byte {
	words := 1 + number%40
	if number%97 == 0 {
		words = 40 << 10
	}
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, number), int(words))
}

func TestSoakKillsUnderLoad(t *testing.T) {
	t.Run("narrow rounds", func(t *testing.T) { killUnderLoad(t, 4, 1) })
	t.Run("wide rounds, which are held in memory", func(t *testing.T) { killUnderLoad(t, 64, 24) })
}

// killUnderLoad has each publisher send a burst of keyed messages at a time, while readers follow.
func killUnderLoad(t *testing.T, partitions, burst int) {
	const publishers = 16
	kills := 4
	if os.Getenv("IMAGO_SOAK") == "1" {
		kills = 200
	}
	broker := process.Start(t, process.Options{Config: fmt.Sprintf(`topics: [{name: orders, partitions: %d, segment: 1MiB}]`, partitions)})
	client, err := imago.Dial(t.Context(), broker.Addr, imago.WithTimeout(5*time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	var numbers, acknowledged atomic.Uint64
	var stored sync.Map // from a receipt to the message's number
	var load sync.WaitGroup
	loading, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for range publishers {
		producer, err := client.NewProducer(t.Context(), "orders", imago.ProducerConfig{})
		if err != nil {
			t.Fatal(err)
		}
		send := func(number uint64) error {
			m := imago.Message{Key: strconv.AppendUint(nil, number, 10), Payload: killPayload(number)}
			return producer.Send(t.Context(), m, func(receipt imago.Receipt, err error) {
				if err != nil {
					return // Flush reports it
				}
				if other, taken := stored.LoadOrStore(receipt, number); taken {
					t.Errorf("messages %d and %d were both given %+v", other, number, receipt)
				}
				acknowledged.Add(1)
			})
		}
		load.Go(func() {
			for err := error(nil); loading.Err() == nil; {
				for range burst {
					err = errors.Join(err, send(numbers.Add(1)))
				}
				if err = errors.Join(err, producer.Flush(t.Context())); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	var followed atomic.Uint64
	var seen sync.Map // as stored, by what readers were given meanwhile
	var followers sync.WaitGroup
	following, stopFollowing := context.WithCancel(t.Context())
	defer followers.Wait()
	defer stopFollowing()
	for partition := range partitions {
		reader, err := client.NewReader(t.Context(), "orders", partition, imago.ReaderConfig{})
		if err != nil {
			t.Fatal(err)
		}
		followers.Go(func() {
			for record, err := range reader.All(following) {
				if err == nil {
					seen.Store(imago.Receipt{Partition: partition, Offset: record.Offset}, binary.LittleEndian.Uint64(record.Payload))
					followed.Add(1)
				} else if following.Err() == nil {
					t.Errorf("following partition %d: %v", partition, err)
				}
			}
		})
	}

	random := rand.New(rand.NewPCG(1, 0))
	for kill := range kills {
		goal := acknowledged.Load() + 1 + random.Uint64N(500+100*uint64(burst))
		await.Until(t, "publishing has resumed", func() bool { return acknowledged.Load() >= goal })
		if broker.Kill(); kill%10 == 0 {
			if report, err := log.Check(disk.ReadOnlyOS(broker.Data), nil); err != nil || report.Damaged() {
				t.Errorf("after kill %d: %v %v", kill, report.Findings, err)
			}
		}
		broker.Restart()
	}
	stop()
	load.Wait()
	await.Until(t, "the readers have caught up", func() bool { return followed.Load() == acknowledged.Load() })

	read := uint64(0)
	for partition := range partitions {
		reader, err := client.NewReader(t.Context(), "orders", partition, imago.ReaderConfig{Drain: true})
		if err != nil {
			t.Fatal(err)
		}
		for record, err := range reader.All(t.Context()) {
			if err != nil {
				t.Fatal(err)
			}
			place := imago.Receipt{Partition: partition, Offset: record.Offset}
			number, ok := stored.Load(place)
			if given, _ := seen.Load(place); given != number {
				t.Fatalf("a reader was given message %v at %+v, where %v was acknowledged", given, place, number)
			}
			if read++; !ok || !bytes.Equal(record.Payload, killPayload(number.(uint64))) {
				t.Fatalf("partition %d, offset %d is not the message that was acknowledged there (%v)", partition, record.Offset, number)
			}
		}
		reader.Close()
	}
	if t.Logf("%d kills, %d messages", kills, read); read != acknowledged.Load() {
		t.Errorf("%d messages were acknowledged", acknowledged.Load())
	}
}
