package dubbo

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// RuleGroup is the group of the config centre in which consumers look for rules.
const RuleGroup = "dubbo"

// MaxRule is the size of the largest rule document that is edited.
const MaxRule = 256 << 10

// when is the left side of our conditions. It holds for every Java consumer, so
// its first job is to tell them from an operator's, and to carry the format
// version. It never holds for dubbo-go, whose URLs have no "address": the right
// side would match no provider there, and a forced rule would empty the list.
const when = "address != bowout.v1"

var (
	// plainHost matches hosts in which no character means anything to the router.
	plainHost = regexp.MustCompile(`^[\w.:%-]+$`)
	// The router deletes these two words from a condition, once, wherever they
	// stand. Splitting one with another leaves the first whole.
	keepWords = strings.NewReplacer("provider.", "provideprovider.r.", "consumer.", "consumeprovider.r.")
)

// Rule names a condition-router document, which all hosts and operators share.
// A back end stores it in an entry's Detail, and edits the document with Add
// and Remove under compare-and-set.
type Rule struct {
	// Scope is "service" or "application".
	Scope string `json:"scope"`
	Key   string `json:"key"`
}

// Rule returns the document that every Java consumer of s reads, from Dubbo 2.7
// on, at either level of discovery.
func (s Service) Rule() Rule {
	return Rule{Scope: "service", Key: s.Interface + ":" + s.Version + ":" + s.Group}
}

// ApplicationRule returns the document that consumers of an application's
// services read, from Dubbo 3.2 on. An application-level instance does not list
// its services, so it has no other.
func ApplicationRule(application string) Rule {
	return Rule{Scope: "application", Key: application}
}

// Name is the document's ZooKeeper node name or Nacos data id.
func (r Rule) Name() string { return r.Key + ".condition-router" }

// Condition returns the condition that turns calls away from a host:port.
func Condition(address string) string {
	// Dubbo spells an IPv6 address with brackets only if it was configured so.
	if bare := strings.NewReplacer("[", "", "]", "").Replace(address); bare != address {
		address += "," + bare
	}
	return when + " => address != " + keepWords.Replace(address)
}

// Add returns doc with conditions that turn calls away from addresses. An empty
// doc is an absent one. If nothing needs to change, the result equals doc.
//
// Other conditions and all flags stay. Ours come first, so that the others see
// the list as it will be once the provider is gone. A document that is switched
// off or has another schema cannot carry them, and is an error.
func (r Rule) Add(doc []byte, addresses []string) ([]byte, error) {
	if len(addresses) == 0 {
		return doc, nil
	}
	d, err := r.parse(doc)
	if err == nil {
		err = d.usable()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot add to the Dubbo rule %s: %w", r.Name(), err)
	}
	before := len(d.conditions.Content)
	for _, address := range addresses {
		if host, port, err := net.SplitHostPort(address); err != nil || !plainHost.MatchString(host+port) {
			return nil, fmt.Errorf("cannot name the address %q in a Dubbo rule", address)
		}
		ours := scalar(Condition(address))
		if !slices.ContainsFunc(d.conditions.Content, func(n *yaml.Node) bool { return n.Value == ours.Value }) {
			d.conditions.Content = slices.Insert(d.conditions.Content, 0, ours)
		}
	}
	if len(d.conditions.Content) == before {
		return doc, nil
	}
	return d.encode()
}

// Remove undoes Add. If nothing needs to change, the result equals doc. If no
// condition is left, the result is nil and the document must be deleted:
// consumers take an empty list for a mistake, and keep the conditions they had.
func (r Rule) Remove(doc []byte, addresses []string) ([]byte, error) {
	if !bytes.Contains(doc, []byte("bowout.v1")) {
		return doc, nil
	}
	d, err := r.parse(doc)
	if err != nil {
		return nil, fmt.Errorf("cannot take bowout's condition out of the Dubbo rule %s: %w", r.Name(), err)
	}
	before := len(d.conditions.Content)
	for _, address := range addresses {
		ours := Condition(address)
		d.conditions.Content = slices.DeleteFunc(d.conditions.Content, func(n *yaml.Node) bool { return n.Value == ours })
	}
	switch len(d.conditions.Content) {
	case before:
		return doc, nil
	case 0:
		return nil, nil
	}
	return d.encode()
}

// document is a parsed rule. Editing nodes keeps comments and unknown keys.
type document struct {
	root       yaml.Node
	conditions *yaml.Node
}

func (r Rule) parse(doc []byte) (*document, error) {
	if len(doc) > MaxRule {
		return nil, fmt.Errorf("it is larger than %d KiB", MaxRule>>10)
	}
	if len(bytes.TrimSpace(doc)) == 0 {
		doc = fmt.Appendf(nil, "configVersion: v3.0\nscope: %q\nkey: %q\nenabled: true\nforce: false\nruntime: true\n", r.Scope, r.Key)
	}
	d := new(document)
	if err := yaml.Unmarshal(doc, &d.root); err != nil {
		return nil, fmt.Errorf("%w; correct or delete it", err)
	}
	if len(d.root.Content) == 0 || d.root.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("it is not a YAML mapping; correct or delete it")
	}
	if d.conditions = d.field("conditions"); d.conditions == nil {
		d.conditions = &yaml.Node{Kind: yaml.SequenceNode}
		top := d.root.Content[0]
		top.Content = append(top.Content, scalar("conditions"), d.conditions)
	}
	if d.conditions.ShortTag() == "!!null" && d.conditions.Anchor == "" {
		*d.conditions = yaml.Node{Kind: yaml.SequenceNode}
	}
	if d.conditions.Kind != yaml.SequenceNode {
		return nil, errors.New("its conditions are not a list; correct or delete it")
	}
	return d, nil
}

// field returns the value of a top-level key, or nil. The last one counts.
func (d *document) field(key string) *yaml.Node {
	top := d.root.Content[0].Content
	for i := len(top) - 2; i >= 0; i -= 2 {
		if top[i].Value == key {
			return top[i+1]
		}
	}
	return nil
}

// usable says why consumers would not act on a condition added to d.
func (d *document) usable() error {
	if version := d.field("configVersion"); version != nil && strings.ToLower(version.Value) >= "v3.1" {
		return fmt.Errorf("it has configVersion %q; write it in the v3.0 form", version.Value)
	}
	for _, flag := range []string{"enabled", "valid"} {
		// Dubbo reads YAML 1.1, and takes all that is not true for false.
		n := d.field(flag)
		if n != nil && n.ShortTag() != "!!null" && !slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(n.Value)) {
			return fmt.Errorf("it is switched off by %q, which holds for all its conditions; enable or delete it", flag)
		}
	}
	return nil
}

func (d *document) encode() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&d.root), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write a Dubbo rule: %w", err)
	}
	return out.Bytes(), nil
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}
