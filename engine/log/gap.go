package log

import (
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/protocol"
)

// CopyGap is Copy for offsets, up to next, that are damaged on the master beyond repair. It appends a
// batch that fails its checksum, so that they read as damaged here too and the log can go on.
func (t *Tenure) CopyGap(l *Log, next uint64, epoch uint32) error {
	var builder protocol.Builder
	builder.Add(&protocol.Message{})
	model, bounds := builder.Finish(protocol.Uncompressed), l.Bounds()
	model.SetOrigin(protocol.Origin{KeyVersion: l.mark})
	model.Stamp(bounds.Next, bounds.LastTime, epoch)
	gap := model.AppendPart(nil, bounds.Next, int(next-bounds.Next), protocol.Records{0})
	gap[len(gap)-1]++
	return t.Copy(l, gap)
}

// PeekStorageID reads a folder's storage id without opening it. It is "" if the folder is new or a
// restored backup.
func PeekStorageID(fsys disk.FS) (string, error) {
	id, err := readIdentity(fsys)
	if isMissing(err) {
		return "", nil
	}
	return id.StorageID, err
}
