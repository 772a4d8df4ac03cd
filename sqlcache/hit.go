package sqlcache

import (
	"database/sql/driver"
	"io"
	"slices"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/engine"
	"github.com/cacheplugin/cacheplugin/internal/rowcodec"
	"github.com/cacheplugin/cacheplugin/internal/rowset"
)

// described is rows that can say all there is to say about their columns.
type described interface {
	driver.RowsColumnTypeScanType
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeLength
	driver.RowsColumnTypeNullable
	driver.RowsColumnTypePrecisionScale
}

// layout is what the hits of one projection share.
type layout struct {
	// described has the columns and no rows, so it never changes.
	described
	// targets has, for each value of a cached row up to the last one selected, its places in the result.
	targets  [][]int
	location *time.Location
}

type layoutKey struct{}

func layoutOf(p *engine.Projection) *layout {
	if known, ok := p.Plans.Load(layoutKey{}); ok {
		return known.(*layout)
	}
	empty := &rowset.Set{Columns: p.Columns}
	l := &layout{described: empty.Cursor().(described), targets: make([][]int, slices.Max(p.Positions)+1), location: p.Location}
	for place, position := range p.Positions {
		l.targets[position] = append(l.targets[position], place)
	}
	p.Plans.Store(layoutKey{}, l)
	return l
}

// hit decodes cached rows straight into database/sql's buffer.
type hit struct {
	*layout
	answer engine.Result
	rest   []rowcodec.Row
}

func rowsOf(answer engine.Result) driver.Rows {
	if answer.Projection == nil {
		return answer.Set().Cursor()
	}
	h := &hit{layout: layoutOf(answer.Projection), answer: answer}
	h.rest = h.answer.Rows()
	return h
}

func (h *hit) Next(dest []driver.Value) error {
	if len(h.rest) == 0 {
		return io.EOF
	}
	row := h.rest[0]
	h.rest = h.rest[1:]
	// The caller gets copies, since it can write to a sql.RawBytes. Short ones share an allocation.
	const chunk = 1024
	var copies []byte
	var cell rowcodec.Cell
	for _, places := range h.targets {
		row = row.Next(&cell)
		for _, place := range places {
			if cell.Kind != rowcodec.Bytes {
				dest[place] = cell.Value(h.location)
				continue
			}
			size := len(cell.Text)
			if copies == nil || len(copies) < size {
				copies = make([]byte, size+min(len(row), chunk))
			}
			copy(copies, cell.Text)
			dest[place], copies = copies[:size:size], copies[size:]
		}
	}
	return nil
}
