package imago_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/imagomq/imago/clients/imago"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connect dials the broker that the examples share.
func connect() *imago.Client {
	client, err := imago.Dial(ctx, os.Getenv("IMAGO_SERVER"))
	check(err)
	return client
}

// withOrders returns a client, and a new topic that holds three orders.
func withOrders(topic string) *imago.Client {
	client := connect()
	producer, err := client.NewProducer(ctx, topic, imago.ProducerConfig{})
	check(err)
	for _, order := range [][2]string{{"A17", "placed"}, {"B20", "placed"}, {"A17", "paid"}} {
		key, tag := []byte(order[0]), []byte(order[1])
		check(producer.Send(ctx, imago.Message{Key: key, Tag: tag, Payload: fmt.Appendf(nil, "%s %s", key, tag)}, nil))
	}
	check(producer.Close(ctx))
	return client
}

func ExampleProducer_Publish() {
	client, err := imago.Dial(ctx, os.Getenv("IMAGO_SERVER"))
	check(err)
	defer client.Close()
	producer, err := client.NewProducer(ctx, "orders", imago.ProducerConfig{})
	check(err)
	receipt, err := producer.Publish(ctx, imago.Message{Key: []byte("A17"), Payload: []byte("paid")})
	check(err)
	fmt.Println("on disk at offset", receipt.Offset)
	// Output: on disk at offset 0
}

func ExampleProducer_Send() {
	client := connect()
	defer client.Close()
	producer, err := client.NewProducer(ctx, "clicks", imago.ProducerConfig{Compression: imago.S2})
	check(err)
	for range 100_000 {
		check(producer.Send(ctx, imago.Message{Payload: []byte("click")}, nil))
	}
	fmt.Println("first failure:", producer.Close(ctx))
	// Output: first failure: <nil>
}

func ExampleAfter() {
	client := connect()
	defer client.Close()
	producer, err := client.NewProducer(ctx, "reminders", imago.ProducerConfig{})
	check(err)
	receipt, err := producer.Publish(ctx, imago.Message{Payload: []byte("pay"), Due: imago.After(time.Hour)})
	check(err)
	fmt.Println("due in", time.Until(receipt.Due).Round(time.Hour))
	// Output: due in 1h0m0s
}

func ExampleReader() {
	client := withOrders("sales")
	defer client.Close()
	reader, err := client.NewReader(ctx, "sales", 0, imago.ReaderConfig{Filter: imago.Filter{Tags: []string{"paid"}}, Drain: true})
	check(err)
	for record, err := range reader.All(ctx) {
		check(err)
		fmt.Printf("%d: %s\n", record.Offset, record.Payload)
	}
	// Output: 2: A17 paid
}

func ExampleClient_Find() {
	client := withOrders("ledger")
	defer client.Close()
	records, err := client.Find(ctx, "ledger", imago.Query{Key: "A17"})
	check(err)
	for _, record := range records {
		fmt.Printf("%s\n", record.Payload)
	}
	// Output:
	// A17 placed
	// A17 paid
}

func ExampleClient_CreateTopic() {
	client := connect()
	defer client.Close()
	created, err := client.CreateTopic(ctx, "audit", imago.PartitionsPerShard(4))
	check(err)
	_, err = client.CreateTopic(ctx, "audit", imago.PartitionsPerShard(2))
	fmt.Println(created, errors.Is(err, imago.ErrConflict))
	// Output: true true
}
