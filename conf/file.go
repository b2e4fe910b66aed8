package conf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 16 << 20

// tree is a decoded file. Its values are scalars, lists and trees.
type tree = map[string]any

// readFile decodes a file before viper sees it, since viper would fold keys that differ by case into
// one, and its decoders read 010 as 8, skip a second document and quote secrets in their errors.
func readFile(path string) (tree, error) {
	decode := map[string]func([]byte) (tree, error){
		".yaml": decodeYAML, ".yml": decodeYAML, ".toml": decodeTOML, ".json": decodeJSON,
	}[strings.ToLower(filepath.Ext(path))]
	if decode == nil {
		return nil, errors.New("the file's name must end in .yaml, .yml, .toml or .json")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFile {
		return nil, errors.New("the file is over the limit of 16MiB")
	}
	settings, err := decode(text)
	if before, _, found := bytes.Cut(text, []byte("\u00a0")); found && err != nil {
		line := 1 + bytes.Count(before, []byte("\n"))
		return nil, fmt.Errorf("%w; line %d has a no-break space, which only looks like a space", err, line)
	}
	return settings, err
}

func decodeYAML(text []byte) (settings tree, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return settings, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"):
			return nil, errors.New("a value starts with * and names no anchor; put it in quotes")
		case err != nil:
			return nil, fmt.Errorf(`%w (indent with spaces, and put quotes around a value such as "*")`, err)
		}
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null":
		case settings != nil:
			return nil, fmt.Errorf("line %d starts a second document; remove the --- before it", root.Line)
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d must be of the form key: value", root.Line)
		default:
			if err := keepAsText(root); err != nil {
				return nil, err
			}
			if err := root.Decode(&settings); err != nil {
				return nil, err
			}
		}
	}
}

// keepAsText leaves each scalar as it was typed, for its setting to interpret.
func keepAsText(node *yaml.Node) error {
	if node.Style&yaml.TaggedStyle != 0 {
		return fmt.Errorf("the value on line %d starts with !; put it in quotes", node.Line)
	}
	if tag := node.ShortTag(); node.Kind == yaml.ScalarNode && tag != "!!null" && tag != "!!merge" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		if err := keepAsText(child); err != nil {
			return err
		}
	}
	return nil
}

func decodeTOML(text []byte) (settings tree, err error) {
	err = toml.Unmarshal(text, &settings)
	if mistake, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := mistake.Position()
		return nil, fmt.Errorf("line %d, column %d is not valid TOML (text, sizes and durations need quotes)", line, column)
	}
	return settings, err
}

func decodeJSON(text []byte) (tree, error) {
	// Unmarshal bounds the depth and finds mistakes of syntax, but lets a repeated key win silently.
	err := json.Unmarshal(text, new(tree))
	if mistake, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:mistake.Offset], []byte("\n"))
		return nil, fmt.Errorf("line %d is not valid JSON (it allows no comments and no comma before } or ])", line)
	}
	if err != nil {
		return nil, errors.New("the file must hold one JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	value, err := nextJSON(decoder)
	settings, _ := value.(tree)
	return settings, err
}

func nextJSON(decoder *json.Decoder) (any, error) {
	token, err := decoder.Token()
	if _, opens := token.(json.Delim); !opens {
		return token, err
	}
	var items []any
	for decoder.More() {
		item, err := nextJSON(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || token == json.Delim('[') {
		return items, err
	}
	object := tree{}
	for i := 0; i < len(items); i += 2 {
		key := fmt.Sprint(items[i])
		if _, repeated := object[key]; repeated {
			return nil, fmt.Errorf("the key %s is given twice", showKey(key))
		}
		object[key] = items[i+1]
	}
	return object, nil
}
