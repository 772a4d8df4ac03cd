package main

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/cacheplugin/cacheplugin/internal/operator"
)

// rowArguments name a row.
type rowArguments struct {
	Table string   `arg:"" help:"The table."`
	Key   []string `arg:"" sep:"none" help:"A value for each column of the primary key; a binary one in hex."`
}

type inspectCommand struct {
	operatorFlags
	shapeFlags
	rowArguments
	Values bool `help:"Print the cached row's values."`
}

// shapeAdvice follows the news that an entry could not be checked.
const shapeAdvice = "give --mysql the application's parseTime, loc, charset and time_zone"

func (c *inspectCommand) Run(ctx context.Context) error {
	return c.with(ctx, joining{shapeFlags: c.shapeFlags}, func(cache operator.Cache) error {
		slot, err := cache.Inspect(ctx, c.Table, c.Key, c.Values)
		if err == nil {
			err = c.print(slot, func(line lineFunc) { describeSlot(slot, line) })
		}
		switch {
		case err != nil:
			return err
		case slot.Verdict == operator.Differs:
			return exit(exitWrong, "the entry differs from the database")
		case slot.Verdict == operator.OtherShape:
			return exit(exitIncomplete, "the entry is of another shape, so it was not checked: %s", shapeAdvice)
		}
		return nil
	})
}

func describeSlot(slot operator.Slot, line lineFunc) {
	line("key\t%s\nstate\t%s\nttl\t%v\nbytes\t%d\nholders\t%d\nverdict\t%s",
		slot.RedisKey, slot.State, seconds(slot.TTL), slot.Bytes, slot.Holders, slot.Verdict)
	if slot.Values != nil {
		line("\nCOLUMN\tVALUE")
	}
	for _, column := range slices.Sorted(maps.Keys(slot.Values)) {
		// As JSON, which tells NULL from text and escapes control characters.
		value, _ := json.Marshal(slot.Values[column]) // it takes every type that a driver gives
		line("%s\t%s", column, value)
	}
}
