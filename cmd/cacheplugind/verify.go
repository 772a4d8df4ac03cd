package main

import (
	"context"

	"github.com/cacheplugin/cacheplugin/internal/operator"
)

type verifyCommand struct {
	operatorFlags
	shapeFlags
	Table    string `arg:"" optional:"" help:"The table. The default is every table that has entries."`
	ShowKeys bool   `help:"List the keys of the first 100 wrong entries of each table."`
}

func (c *verifyCommand) Run(ctx context.Context) error {
	return c.with(ctx, joining{shapeFlags: c.shapeFlags}, func(cache operator.Cache) error {
		bar := newProgress("verifying", 0)
		audits, err := cache.Verify(ctx, c.Table, bar.add)
		bar.end()
		if err != nil {
			return err
		}
		var mismatched, notChecked int
		for i, audit := range audits {
			mismatched, notChecked = mismatched+audit.Mismatched, notChecked+audit.NotChecked
			if !c.ShowKeys {
				audits[i].Keys = nil
			}
		}
		switch err := c.print(map[string]any{"tables": audits}, func(line lineFunc) { describeAudits(audits, line) }); {
		case err != nil:
			return err
		case mismatched > 0:
			return exit(exitWrong, "%d entries differed from the database, and were evicted", mismatched)
		case notChecked > 0:
			return exit(exitIncomplete, "%d entries were not checked: %s", notChecked, shapeAdvice)
		}
		return nil
	})
}

func describeAudits(audits []operator.Audit, line lineFunc) {
	line("TABLE\tCHECKED\tMISMATCHED\tNOT CHECKED")
	for _, audit := range audits {
		reason := ""
		if audit.Reason != "" {
			reason = " (" + audit.Reason + ")"
		}
		line("%s\t%d\t%d\t%d%s", audit.Table, audit.Checked, audit.Mismatched, audit.NotChecked, reason)
	}
	for _, audit := range audits {
		for _, key := range audit.Keys {
			line("mismatched: %s %s", audit.Table, key)
		}
	}
}
