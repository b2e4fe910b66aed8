package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/imagomq/imago/protocol"
)

// Journal makes many small writes durable with one sync. It is two files that take turns: generation
// g is written from the start of file g%2, over blocks that already exist, because syncing those is
// much cheaper than syncing a file that grows. A generation is a run of frames:
//
//	 0  u32  CRC-32C of the rest of the frame
//	 4  u32  size of the body
//	 8  u64  generation
//	16  u64  salt, so that neither another folder's journal nor a payload passes for a frame
//	24  u64  how much of the file was synced when the frame was written
//	32       body
//
// Nothing reads it but a recovery, so it is written in whole blocks, past the page cache.
//
// A Journal is not safe for concurrent use.
type Journal struct {
	fs   FS
	salt uint64

	file              File
	generation        uint64
	allocated         int64
	written, synced   int64
	blocks            []byte // what is written of the last block, and then the frame being gathered
	lastFrameHasBytes bool
}

const (
	frameHeaderSize = 32
	journalGrowth   = 1 << 20
	keptJournal     = 16 << 20
	// largeFrame is the size from which the cost of a growing file no longer counts.
	largeFrame = 256 << 10
)

// NewJournal returns a journal that can be replayed, and written after Start.
func NewJournal(fsys FS, salt uint64) *Journal {
	return &Journal{fs: fsys, salt: salt, blocks: alignedBytes(frameHeaderSize, BlockSize)}
}

func journalName(generation uint64) string { return fmt.Sprintf("journal.%d", generation%2) }

// Start begins a generation, and so gives up the one two before it.
func (j *Journal) Start(generation uint64) error {
	if err := j.Close(); err != nil {
		return err
	}
	file, err := j.fs.Create(journalName(generation))
	if err != nil {
		return err
	}
	file.BypassCache()
	usual := wholeBlocks(max(j.written, keptJournal))
	*j = Journal{fs: j.fs, salt: j.salt, file: file, generation: generation, blocks: j.blocks[:frameHeaderSize]}
	if j.allocated, err = file.Size(); err == nil && j.allocated == 0 {
		err = j.fs.SyncDir(".")
	} else if j.allocated > 2*usual { // a burst is over, and every start reads the whole file
		j.allocated, err = usual, file.Truncate(usual)
	}
	if err != nil {
		return err
	}
	return j.Write() // an empty frame, so that NewestGeneration takes no finished generation for the newest
}

// Preallocate grows the file to size, so that no early publish waits for that.
func (j *Journal) Preallocate(size int64) error {
	if j.allocated >= size {
		return nil
	}
	size = wholeBlocks(size)
	if err := extendWithZeros(j.file, size); err != nil {
		return err
	}
	j.allocated = size
	return j.Sync()
}

// Generation is the one being written.
func (j *Journal) Generation() uint64 { return j.generation }

// Size is the size of the generation, with the frame being gathered.
func (j *Journal) Size() int64 { return j.written + int64(len(j.frame())) }

// Gathered is the size of the body of the frame being gathered.
func (j *Journal) Gathered() int { return len(j.frame()) - frameHeaderSize }

func (j *Journal) frame() []byte { return j.blocks[j.written%BlockSize:] }

// Add appends to the frame being gathered.
func (j *Journal) Add(data []byte) {
	j.makeRoom(len(data))
	j.blocks = append(j.blocks, data...)
}

func (j *Journal) makeRoom(more int) {
	if need := len(j.blocks) + more + BlockSize; need > cap(j.blocks) {
		j.blocks = append(alignedBytes(0, need+need/4), j.blocks...)
	}
}

// Write writes the gathered frame, without syncing it.
func (j *Journal) Write() error {
	j.makeRoom(frameHeaderSize)
	frame := j.frame()
	le.PutUint32(frame[4:], uint32(len(frame)-frameHeaderSize))
	le.PutUint64(frame[8:], j.generation)
	le.PutUint64(frame[16:], j.salt)
	le.PutUint64(frame[24:], uint64(j.synced))
	le.PutUint32(frame, protocol.Checksum(frame[4:]))

	padded := j.blocks[:wholeBlocks(int64(len(j.blocks)))]
	clear(padded[len(j.blocks):])
	if _, err := j.file.WriteAt(padded, j.written-j.written%BlockSize); err != nil {
		return err
	}
	j.written += int64(len(frame))
	j.lastFrameHasBytes = len(frame) > frameHeaderSize
	j.blocks = j.blocks[:copy(j.blocks, j.blocks[len(j.blocks)-int(j.written%BlockSize):])+frameHeaderSize]
	if j.written <= j.allocated || len(frame) >= largeFrame {
		return nil
	}
	j.allocated = wholeBlocks(j.written + min(j.written, journalGrowth))
	return extendWithZeros(j.file, j.allocated)
}

// Sync makes the written frames durable.
func (j *Journal) Sync() error {
	if err := j.file.Sync(); err != nil {
		return err
	}
	j.synced = j.written
	return nil
}

// Rest is for a journal that has gone quiet. It adds an empty frame to witness that the last real
// one was synced, so that damage to that one is not taken for a torn write.
func (j *Journal) Rest() error {
	if !j.lastFrameHasBytes || j.Gathered() > 0 {
		return nil
	}
	j.blocks = append(alignedBytes(0, 2*BlockSize), j.blocks...)
	if err := j.Sync(); err != nil {
		return err
	}
	if err := j.Write(); err != nil {
		return err
	}
	return j.Sync()
}

// Close closes the file without syncing it.
func (j *Journal) Close() error {
	file := j.file
	if j.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

// Hole is damage to frames that had been synced.
type Hole struct {
	File     string
	At, Size int64
}

// Replay calls apply with the body of each frame of a generation, in order. It stops at a torn end.
// It steps over holes, and returns them.
func (j *Journal) Replay(generation uint64, apply func(body []byte) error) (damaged []Hole, err error) {
	data, err := ReadFile(j.fs, journalName(generation))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	signature := le.AppendUint64(le.AppendUint64(nil, generation), j.salt)
	for at := 0; ; {
		next, body := nextFrame(data, at, signature)
		if body == nil || next > at && !wasSynced(data, at, signature) {
			return damaged, nil
		}
		if err := apply(body); err != nil {
			return damaged, err
		}
		if next > at {
			damaged = append(damaged, Hole{journalName(generation), int64(at), int64(next - at)})
		}
		at = next + frameHeaderSize + len(body)
	}
}

// NewestGeneration finds the last generation that was begun, for when the checkpoint is lost.
func (j *Journal) NewestGeneration() (newest uint64, err error) {
	for parity := range uint64(2) {
		data, err := ReadFile(j.fs, journalName(parity))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		if len(data) >= frameHeaderSize && le.Uint64(data[16:]) == j.salt && frameBody(data) != nil {
			newest = max(newest, le.Uint64(data[8:]))
		}
	}
	return newest, nil
}

// nextFrame finds the first sound frame that begins at or after from. The body is nil if there is none.
func nextFrame(data []byte, from int, signature []byte) (at int, body []byte) {
	const signatureAt = 8
	for at = from; at+frameHeaderSize <= len(data); at++ {
		skip := bytes.Index(data[at+signatureAt:], signature)
		if skip < 0 {
			break
		}
		at += skip
		if body = frameBody(data[at:]); body != nil {
			return at, body
		}
	}
	return 0, nil
}

func frameBody(data []byte) []byte {
	if len(data) < frameHeaderSize {
		return nil
	}
	end := frameHeaderSize + int(le.Uint32(data[4:]))
	if end > len(data) || le.Uint32(data) != protocol.Checksum(data[4:end]) {
		return nil
	}
	return data[frameHeaderSize:end]
}

// wasSynced reports whether a later frame witnesses that the byte at position had been synced.
func wasSynced(data []byte, position int, signature []byte) bool {
	for at, body := nextFrame(data, position, signature); body != nil; at, body = nextFrame(data, at+frameHeaderSize+len(body), signature) {
		if le.Uint64(data[at+24:]) > uint64(position) {
			return true
		}
	}
	return false
}
