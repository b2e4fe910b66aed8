package protocol

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// Codec is a way to compress the body of a batch.
type Codec uint8

// The codecs.
const (
	Uncompressed Codec = iota
	S2                 // fast; one S2 block
	Zstd               // small; one Zstandard frame
)

var errWrongSize = errors.New("its size is not the one in its header")

// The constructors fail only on a bad option.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
		return encoder
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
		return decoder
	})
)

func (c Codec) compress(dst, records []byte) []byte {
	if c == Zstd {
		return zstdEncoder().EncodeAll(records, dst)
	}
	dst = slices.Grow(dst, s2.MaxEncodedLen(len(records)))
	return dst[:len(dst)+len(s2.Encode(dst[len(dst):cap(dst)], records))]
}

// decompress never makes more than size bytes, whatever the body claims.
func (c Codec) decompress(buf, body []byte, size int) ([]byte, error) {
	buf = slices.Grow(buf[:0], size)
	switch c {
	case S2:
		if claimed, err := s2.DecodedLen(body); err != nil || claimed != size {
			return nil, errWrongSize
		}
		return s2.Decode(buf[:size], body)
	case Zstd:
		records, err := zstdDecoder().DecodeAll(body, buf[:0:size])
		if err == nil && len(records) != size {
			err = errWrongSize
		}
		return buf[:size], err
	default:
		return nil, fmt.Errorf("codec %d is unknown", c)
	}
}
