package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

const envPrefix = "BOWOUT_"

// overlay sets in tree each key that has a variable: BOWOUT_ and the key's path in
// capitals. BOWOUT_REGISTRY_* stands for the first registry. Other variables are
// not errors, since hooks and Kubernetes set some of their own.
func overlay(tree section, getenv func(string) string) error {
	if err := overlaySection(tree, reflect.TypeFor[Config](), envPrefix, getenv); err != nil {
		return err
	}
	registries, _ := tree["registries"].([]any)
	first := section{}
	if len(registries) > 0 {
		first = registries[0].(section)
	}
	err := overlaySection(first, reflect.TypeFor[Registry](), envPrefix+"REGISTRY_", getenv)
	if len(registries) == 0 && len(first) > 0 {
		tree["registries"] = []any{first}
	}
	return err
}

func overlaySection(tree section, t reflect.Type, prefix string, getenv func(string) string) error {
	keys, set := keysOf(t), section{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		name := prefix + strings.ToUpper(key)
		if isSection(keys[key]) {
			inner, ok := tree[key].(section)
			if !ok {
				inner = section{}
			}
			if err := overlaySection(inner, keys[key], name+"_", getenv); err != nil {
				return err
			}
			if len(inner) > 0 {
				tree[key] = inner
			}
		} else if text := getenv(name); text != "" {
			value, err := parseVariable(text, keys[key])
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if set[key], err = typed(value, keys[key], name); err != nil {
				return err
			}
			// A secret overrides the file's in either of its two forms.
			delete(tree, key+"_file")
			delete(tree, strings.TrimSuffix(key, "_file"))
		}
	}
	maps.Copy(tree, set)
	return nil
}

// parseVariable reads a list in brackets as YAML or JSON. Registries may also be
// given as "[name=]url" words, separated by spaces or semicolons.
func parseVariable(text string, t reflect.Type) (any, error) {
	switch {
	case t.Kind() == reflect.Slice && strings.HasPrefix(strings.TrimSpace(text), "["):
		return parseYAML([]byte(text))
	case t == reflect.TypeFor[[]Registry]():
		var registries []any
		for word := range strings.FieldsSeq(strings.ReplaceAll(text, ";", " ")) {
			name, url, named := strings.Cut(word, "=")
			if !named || strings.Contains(name, ":") {
				name, url = "", word
			}
			registries = append(registries, section{"name": name, "url": url})
		}
		return registries, nil
	}
	return text, nil
}
