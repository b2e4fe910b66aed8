package engine

import (
	"context"
	"io"

	"github.com/imagomq/imago/protocol"
)

// maxFileFrame is the most of a file that one FILE frame holds.
const maxFileFrame = 1 << 20

// backup sends each file of the copy as FILE frames, in order of offset. An empty file has one too.
func backup(ctx context.Context, r *Request) error {
	var files, total uint64
	buf := make([]byte, maxFileFrame)
	err := r.broker.store.Backup(ctx, func(path string, size int64, contents io.Reader) error {
		files, total = files+1, total+uint64(size)
		for offset := int64(0); offset == 0 || offset < size; offset += maxFileFrame {
			part := buf[:min(size-offset, maxFileFrame)]
			if _, err := io.ReadFull(contents, part); err != nil {
				return protocol.Storage.Errorf("%s cannot be read: %v", path, err)
			}
			if ctx.Err() != nil {
				return protocol.Unavailable.Errorf("the broker is stopping; run the backup again")
			}
			if err := sendFilePart(r, path, offset, part); err != nil {
				return err
			}
		}
		return nil
	})
	r.OK = r.OK.Uint("files", files).Uint("bytes", total)
	return err
}

func sendFilePart(r *Request, path string, offset int64, part []byte) error {
	return r.withRoom(func() error {
		r.Out = protocol.NewLine(r.Out, r.Tag, protocol.File).Arg(path).Uint("offset", uint64(offset)).Size(len(part))
		r.Send(part, lineEnd)
		return nil
	})
}
