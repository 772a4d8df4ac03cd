package statement

import (
	"slices"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, e := range slices.Concat(gormExamples, readExamples, writeExamples, scriptExamples) {
		f.Add(e.text)
	}
	for _, texts := range kindExamples {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		statements := Parse(text)
		if len(statements) == 0 {
			t.Fatal("no statements")
		}
		firstParam := 0
		for _, s := range statements {
			checkShape(t, s, firstParam)
			checkSource(t, s, firstParam)
			firstParam = s.Params
		}
		checkAppendedWrite(t, text)
		if len(statements) == 1 {
			checkAppendedOr(t, text, statements[0])
		}
	})
}

func checkShape(t *testing.T, s *Statement, firstParam int) {
	if Lookup <= s.Kind && s.Kind <= Delete && len(s.Tables) != 1 || s.Kind == Write && len(s.Tables) == 0 {
		t.Fatalf("kind %d has the tables %v", s.Kind, s.Tables)
	}
	if s.Kind == Lookup && (len(s.Where) == 0 || s.Functions != nil || s.Locking) {
		t.Fatalf("not a plain lookup: %+v", s)
	}
	operands := slices.Concat(s.Rows...)
	for _, c := range s.Where {
		needsValues := c.Operator != IsNull && c.Operator != IsNotNull
		if len(c.Values)%len(c.Columns) != 0 || needsValues != (len(c.Values) > 0) {
			t.Fatalf("values do not fit the condition %+v", c)
		}
		operands = append(operands, c.Values...)
	}
	for _, a := range s.Set {
		operands = append(operands, a.Value)
	}
	if s.Limit != nil {
		operands = append(operands, *s.Limit)
	}
	for _, o := range operands {
		if o.Kind == Param && (o.Index < firstParam || o.Index >= s.Params) {
			t.Fatalf("parameter %d is outside %d:%d", o.Index, firstParam, s.Params)
		}
	}
}

func checkSource(t *testing.T, s *Statement, firstParam int) {
	source := s.Source
	if source == nil {
		return
	}
	if slices.ContainsFunc(source.Params, func(index int) bool { return index < firstParam || index >= s.Params }) {
		t.Fatalf("%+v is outside %d:%d", source, firstParam, s.Params)
	}
	query := Parse("SELECT 1 FROM " + source.Text + " LIMIT 5 FOR UPDATE")
	q := query[0]
	if len(query) != 1 || q.Kind != Harmless || !q.Locking || q.Functions != nil ||
		q.Params != len(source.Params) || !slices.Contains(q.Tables, s.Tables[0]) {
		t.Fatalf("%+v reads as %s", source, describe(query))
	}
}

// The appended texts start with a newline, to get out of a trailing comment.

func checkAppendedWrite(t *testing.T, text string) {
	statements := Parse(text + "\n; DELETE FROM appended")
	if !slices.ContainsFunc(statements, func(s *Statement) bool {
		return s.Kind == Unknown || slices.Contains(s.Tables, Name{Name: "appended"}) && (s.Kind == Delete || s.Kind == Write)
	}) {
		t.Fatalf("an appended write is missing from %s", describe(statements))
	}
}

func checkAppendedOr(t *testing.T, text string, s *Statement) {
	if len(s.Where) == 0 {
		return
	}
	// After ORDER BY, RETURNING or a semicolon, the OR is no part of the condition.
	all := readings(text)[0]
	if c := (cursor{all, 0, len(all.tokens) - 1}); s.Kind != Lookup && c.has("ORDER", "RETURNING") || c.has(";") {
		return
	}
	if widened := Parse(text + "\n OR 1=1"); widened[0].Where != nil {
		t.Fatalf("an appended OR is missing from %s", describe(widened))
	}
}
