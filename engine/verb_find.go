package engine

import (
	"context"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/protocol"
)

// keyIndexes is a partition's state for look-ups. The zero value is ready.
type keyIndexes struct{}

// indexKeys is called every second.
func (*Partition) indexKeys(context.Context) error { return nil }

// skipSegments returns the first offset from from on, at most until, that the filter may select.
func (*Partition) skipSegments(from, _ uint64, _ *filter.Filter) uint64 { return from }

func find(context.Context, *Request) error {
	return protocol.UnknownVerb.Errorf("this build has no FIND")
}
