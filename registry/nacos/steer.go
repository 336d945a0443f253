package nacos

import (
	"context"
	"errors"

	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/dubbo"
)

// ruleKey is where consumers that use the registry as their config centre look for the rule.
func (d detail) ruleKey() configKey { return configKey{d.Namespace, dubbo.RuleGroup, d.Rule.Name()} }

// Steer implements registry.Steerer.
func (r *Registry) Steer(ctx context.Context, e registry.Entry) error {
	return r.editRule(ctx, e, dubbo.Rule.Add)
}

// Unsteer implements registry.Steerer.
func (r *Registry) Unsteer(ctx context.Context, e registry.Entry) error {
	return r.editRule(ctx, e, dubbo.Rule.Remove)
}

func (r *Registry) editRule(ctx context.Context, e registry.Entry, edit func(dubbo.Rule, []byte, []string) ([]byte, error)) error {
	s, d, err := r.prepare(ctx, e)
	if err != nil || d.Rule == nil {
		return err
	}
	for {
		doc, err := s.config(ctx, d.ruleKey())
		if err != nil {
			return err
		}
		next, err := edit(*d.Rule, []byte(doc), e.Addresses)
		if err != nil || string(next) == doc {
			return err
		}
		if err = r.swap(ctx, s, d.ruleKey(), versionOf(doc), string(next)); !errors.Is(err, registry.ErrConflict) {
			return err
		}
	}
}
