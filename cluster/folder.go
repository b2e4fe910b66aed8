package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
)

// membership is the file, of sealed JSON, by which a data folder remembers its cluster.
type membership struct {
	Cluster string       `json:"cluster"`
	Shard   string       `json:"shard"`
	Member  shard.Member `json:"member"`
	// StorageID is the folder's when Member was chosen. A restored backup has another.
	StorageID string    `json:"storage_id"`
	Vow       shard.Vow `json:"vow"`
	// Damage is not yet repaired. It is kept so that a restart does not make the broker electable.
	Damage []damage `json:"damage,omitempty"`
	// Suspect means that a log may lack its end, until the broker has caught up with a master.
	Suspect bool `json:"suspect,omitempty"`
	// Adopting means that the folder has topics and groups of a lost ZooKeeper, which this one may lack.
	Adopting bool `json:"adopting,omitempty"`
}

type folder struct {
	fs    disk.FS
	mu    sync.Mutex
	saved membership
}

func readMembership(fsys disk.FS) (m membership, err error) {
	data, err := disk.ReadSealed(fsys, log.MembershipName)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return m, fmt.Errorf("%w; use an empty folder, which the shard's master will fill", err)
	}
	return m, json.Unmarshal(data, &m)
}

// update changes the record durably.
func (f *folder) update(change func(*membership)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.saved
	change(&next)
	data, err := json.Marshal(next)
	if err == nil {
		err = disk.WriteFile(f.fs, log.MembershipName, disk.Seal(data))
	}
	if err == nil {
		f.saved = next
	}
	return err
}

// CheckStandalone refuses a data folder that belongs to a cluster. Served alone, it would acknowledge
// messages that its shard erases when it returns.
func CheckStandalone(fsys disk.FS) error {
	m, err := readMembership(fsys)
	if err == nil && m.Cluster != "" {
		err = fmt.Errorf("it belongs to shard %s of a cluster; add the cluster section to the configuration, or use another folder", m.Shard)
	}
	return err
}
