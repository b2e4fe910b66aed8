package conf

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

const variablePrefix = "IMAGO_"

// Load reads and checks a configuration. Flags beat IMAGO_* variables, which beat the file. The path
// may be "" and flags nil. A flag is named for its key, with - for _, and counts only if it was given.
func Load(path string, flags *pflag.FlagSet) (Config, error) {
	c, cluster := Default(), defaultCluster()
	c.Sync = defaultBatchSync()
	c.Sync.Mode = SyncAlways
	known := c.keys(cluster)

	sources, err := known.gather(path, flags)
	if err != nil {
		return Config{}, err
	}
	var mistakes []error
	for _, key := range sorted(known) {
		if !sources.IsSet(key) {
			continue
		}
		if err := known[key](sources.Get(key)); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", withOrigin(key, flags), err))
		}
		if strings.HasPrefix(key, "cluster.") {
			c.Cluster = cluster
		}
	}
	if len(mistakes) > 0 {
		return Config{}, errors.Join(mistakes...)
	}
	c.resolve(sources)
	if err := c.Check(); err != nil {
		return Config{}, err
	}
	return c, nil
}

// gather layers the file, the environment and the flags in a viper of their own.
func (k keys) gather(path string, flags *pflag.FlagSet) (*viper.Viper, error) {
	sources := viper.New()
	if path != "" {
		if err := k.addFile(sources, path); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	mistakes := []error{k.checkVariables()}
	for key := range k {
		mistakes = append(mistakes, sources.BindEnv(key, variableFor(key)))
		if flag := givenFlag(key, flags); flag != nil {
			mistakes = append(mistakes, sources.BindPFlag(key, flag))
		}
	}
	return sources, errors.Join(mistakes...)
}

func (k keys) addFile(sources *viper.Viper, path string) error {
	file, err := readFile(path)
	if err != nil {
		return err
	}
	flat := tree{}
	if err := k.flatten(flat, "", file); err != nil {
		return err
	}
	// The file is viper's lowest layer. Its lists are kept whole, so their keys keep their case.
	for key, value := range flat {
		sources.SetDefault(key, value)
	}
	// Even an empty cluster section asks for a cluster.
	for key := range file {
		if strings.EqualFold(key, "cluster") && !sources.IsSet("cluster.zookeeper") {
			sources.SetDefault("cluster.zookeeper", []any{})
		}
	}
	return nil
}

// resolve settles the defaults that depend on other settings.
func (c *Config) resolve(sources *viper.Viper) {
	if c.Sync.Mode == SyncAlways && !slices.ContainsFunc([]string{"sync.messages", "sync.bytes", "sync.interval"}, sources.IsSet) {
		c.Sync = Sync{Mode: SyncAlways}
	}
	// Clients read IMAGO_TLS_CA too, so a broker without TLS takes it to be meant for them.
	if c.TLS.Cert == "" && c.TLS.CA == os.Getenv(variableFor("tls.ca")) {
		c.TLS.CA = ""
	}
	if c.Cluster != nil && c.Cluster.Shard == "" {
		c.Cluster.Shard = strconv.Itoa(c.Cluster.BrokerID)
	}
}

func variableFor(key string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func givenFlag(key string, flags *pflag.FlagSet) *pflag.Flag {
	if name := strings.ReplaceAll(key, "_", "-"); flags != nil && flags.Changed(name) {
		return flags.Lookup(name)
	}
	return nil
}

// withOrigin names a key, and where its value came from if that is not the file.
func withOrigin(key string, flags *pflag.FlagSet) string {
	if flag := givenFlag(key, flags); flag != nil {
		return key + " (from --" + flag.Name + ")"
	}
	if os.Getenv(variableFor(key)) != "" {
		return key + " (from " + variableFor(key) + ")"
	}
	return key
}

// checkVariables refuses a variable that looks like a setting and is none. Other IMAGO_* variables
// belong to clients, tests and container runtimes.
func (k keys) checkVariables() error {
	all := sorted(k)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		rest, ok := strings.CutPrefix(strings.ToUpper(name), variablePrefix)
		if !ok || slices.ContainsFunc(all, func(key string) bool { return variableFor(key) == name }) {
			continue
		}
		var meant []string
		for _, key := range all {
			if resembles(strings.ToLower(rest), key) {
				meant = append(meant, variableFor(key))
			}
		}
		if len(meant) > 0 {
			return fmt.Errorf("the variable %s is unknown; unset it, or use %s", name, strings.Join(meant, " or "))
		}
	}
	return nil
}

// resembles reports whether a variable's name starts as a key does, or is the key less its section.
func resembles(name, key string) bool {
	if key == "topics" || key == "users" {
		return strings.HasPrefix(name, key) // IMAGO_TOPIC and IMAGO_USER are for clients
	}
	const stem = 4
	_, leaf, _ := strings.Cut(key, ".")
	distinctive := strings.Contains(leaf, "_") || leaf == "zookeeper"
	return strings.HasPrefix(name, strings.ReplaceAll(key, ".", "_")[:stem]) || distinctive && name == leaf
}
