package engine_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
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
	const partitions, publishers = 4, 16
	kills := 4
	if os.Getenv("IMAGO_SOAK") == "1" {
		kills = 200
	}
	broker := process.Start(t, process.Options{Config: `topics: [{name: orders, partitions: 4, segment: 1MiB}]`})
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
	for p := range publishers {
		producer, err := client.NewProducer(t.Context(), "orders", imago.ProducerConfig{Partitioner: imago.ToPartition(p % partitions)})
		if err != nil {
			t.Fatal(err)
		}
		load.Go(func() {
			for loading.Err() == nil {
				number := numbers.Add(1)
				receipt, err := producer.Publish(t.Context(), imago.Message{Payload: killPayload(number)})
				if err != nil {
					t.Errorf("message %d: %v", number, err)
					return
				}
				if other, taken := stored.LoadOrStore(receipt, number); taken {
					t.Errorf("messages %d and %d were both given %+v", other, number, receipt)
				}
				acknowledged.Add(1)
			}
		})
	}

	random := rand.New(rand.NewPCG(1, 0))
	for kill := range kills {
		goal := acknowledged.Load() + 1 + random.Uint64N(500)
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
			number, ok := stored.Load(imago.Receipt{Partition: partition, Offset: record.Offset})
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
