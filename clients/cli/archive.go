package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

func archiveCommand() *cobra.Command {
	var f format
	read := &cobra.Command{
		Use:   "read <file>...",
		Short: "Print the messages of archived segments",
		Long: `Print the messages of segment files, as imago sub does. No broker is needed.

A topic with retention.then=archive moves its expired segments to
archive/<topic id>/<partition>/ in the data folder, named so that they sort by offset.
Damage is reported and stepped over, and makes the exit code 1.`,
		Example: `  imago archive read data/archive/3f9a0c51d2e47b86/0/*.log
  imago archive read --json 00000000000000000000.log`,
		RunE: func(cmd *cobra.Command, files []string) error {
			out := newPrinter(cmd.OutOrStdout(), f)
			return errors.Join(readArchives(cmd, out, files), out.flush())
		},
	}
	f.addFlags(read)
	cmd := &cobra.Command{Use: "archive", Short: "Read the segments that retention has archived"}
	cmd.AddCommand(read)
	return cmd
}

func readArchives(cmd *cobra.Command, out *printer, files []string) (damaged error) {
	root := disk.ReadOnlyOS("/")
	for _, file := range files {
		if info, err := os.Stat(file); err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return usagef("%s is not a file; name the .log files of a partition", file)
		}
		name, err := filepath.Abs(file)
		if err != nil {
			return err
		}
		topic, partition := archiveOrigin(root, path.Dir(name))
		damage, err := log.ReadArchive(root, name, func(b protocol.Batch) error {
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return imago.Unpack(topic, partition, b, out.print)
		})
		for _, finding := range damage {
			notef(cmd, "%v", finding)
			damaged = errors.New("some bytes are damaged, or are not a segment's; all other messages were printed")
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", file, err)
		}
	}
	return damaged
}

// archiveOrigin tells what it can from where a segment lies: the topic's name while the data folder
// has the topic, and otherwise its id. Outside a partition's folder, the partition is -1.
func archiveOrigin(root disk.FS, dir string) (topic string, partition int) {
	id, ok := log.ParseLogDir(dir)
	if !ok {
		return "", -1
	}
	var definition protocol.Topic
	record, err := disk.ReadSealed(root, path.Join(dir, "../../..", log.TopicDir(id.Topic), log.TopicName))
	if err != nil || json.Unmarshal(record, &definition) != nil || protocol.CheckTopic(definition.Name) != nil {
		definition.Name = id.Topic.String()
	}
	return definition.Name, int(id.Partition)
}
