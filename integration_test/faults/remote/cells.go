package remote

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// Cell is a row of a table that CreateCells makes. Team is an indexed column for conditions.
type Cell struct{ ID, Team, N int64 }

// CreateCells returns the statement that makes a table of cells.
func CreateCells(table string) string {
	return "CREATE TABLE " + table + " (id BIGINT PRIMARY KEY, team BIGINT NOT NULL, n BIGINT NOT NULL, KEY (team))"
}

// Front is the interface through which a process reaches the database.
type Front string

// The fronts. SQL needs Options.Connector.
const (
	GORM Front = "GORM"
	SQL  Front = "database/sql"
)

// Lookup is one query for cells by their keys.
type Lookup struct {
	Front Front
	Table string
	IDs   []int64
}

// Answer has the cells that a Lookup found.
type Answer struct {
	Cells  []Cell
	Source cacheplugin.Source
}

// Look runs a lookup.
func (p *Process) Look(lookup Lookup) (answer Answer, err error) {
	err = p.client.Call("service.Look", lookup, &answer)
	return answer, err
}

func (s *service) Look(l Lookup, answer *Answer) (err error) {
	answer.Source = cacheplugin.Bypass
	ctx := cacheplugin.WithObserver(context.Background(), func(o cacheplugin.Outcome) { answer.Source = o.Source })
	if l.Front == SQL {
		answer.Cells, err = l.throughSQL(ctx, s.pool)
	} else {
		answer.Cells, err = l.throughGORM(s.db.WithContext(ctx))
	}
	return err
}

func (l Lookup) throughGORM(db *gorm.DB) (cells []Cell, err error) {
	if len(l.IDs) > 1 {
		err = db.Table(l.Table).Find(&cells, l.IDs).Error
		return cells, err
	}
	var cell Cell
	err = db.Table(l.Table).First(&cell, l.IDs[0]).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return nil, nil
	}
	return []Cell{cell}, err
}

func (l Lookup) throughSQL(ctx context.Context, pool *sql.DB) (cells []Cell, err error) {
	condition, args := byKeys(l.IDs)
	rows, err := pool.QueryContext(ctx, fmt.Sprintf("SELECT id, team, n FROM %s WHERE %s", l.Table, condition), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var cell Cell
		if err := rows.Scan(&cell.ID, &cell.Team, &cell.N); err != nil {
			return nil, err
		}
		cells = append(cells, cell)
	}
	return cells, rows.Err()
}

// byKeys returns the condition that selects the cells with these keys.
func byKeys(ids []int64) (condition string, args []any) {
	for _, id := range ids {
		args = append(args, id)
	}
	if len(ids) == 1 {
		return "id = ?", args
	}
	return "id IN (?" + strings.Repeat(", ?", len(ids)-1) + ")", args
}
