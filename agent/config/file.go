package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFile bounds the config file, and each file that it names.
const maxFile = 1 << 20

// readText returns a file's text, without any byte-order mark.
func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return text, err
}

func readFile(path string) (section, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseFile(text, strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")))
}

// parseFile reads JSON or TOML if format says so, and otherwise YAML.
func parseFile(text []byte, format string) (section, error) {
	var tree any
	var err error
	if format == "json" || format == "toml" {
		tree, err = parseWithViper(text, format)
	} else {
		tree, err = parseYAML(text)
	}
	if err != nil {
		return nil, err
	}
	return typedSection(tree, reflect.TypeFor[Config](), "")
}

type tomlError interface {
	error
	Position() (line, column int)
}

func parseWithViper(text []byte, format string) (section, error) {
	decoder, err := viper.NewCodecRegistry().Decoder(format)
	if err != nil {
		return nil, err
	}
	tree := section{}
	err = decoder.Decode(text, tree)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if syntax, ok := errors.AsType[tomlError](err); ok {
		line, _ := syntax.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return tree, err
}

// parseYAML leaves every scalar as the text that was written. YAML's own guesses
// would turn the password 0123 into 83, and the argument 1.10 into 1.1.
func parseYAML(text []byte) (any, error) {
	var tree any
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return tree, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"):
			// The library's message quotes the name, which may be a password.
			return nil, errors.New("a value starts with * but names no anchor: put it in quotes")
		case err != nil:
			return nil, err
		}
		if err := keepText(&doc); err != nil {
			return nil, err
		}
		var next any
		if err := doc.Decode(&next); err != nil {
			return nil, err
		}
		if next != nil && tree != nil {
			return nil, fmt.Errorf("line %d: a second YAML document: remove the ---", doc.Line)
		} else if next != nil {
			tree = next
		}
	}
}

func keepText(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		switch tag := node.ShortTag(); {
		case !strings.HasPrefix(tag, "!!"), tag == "!!null" && node.Anchor != "":
			return fmt.Errorf("line %d: a value that starts with ! or & must be in quotes", node.Line)
		case tag != "!!null" && tag != "!!merge":
			node.Tag = "!!str"
		}
	}
	for _, child := range node.Content {
		if err := keepText(child); err != nil {
			return err
		}
	}
	return nil
}
