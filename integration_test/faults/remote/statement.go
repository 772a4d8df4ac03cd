package remote

import (
	"fmt"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Verb is a kind of statement.
type Verb string

// The verbs. UpdateOlder and DeleteOlder are writes by condition: they take no keys, and apply to the
// team's cells whose number is below the statement's.
const (
	Update      Verb = "update"
	Insert      Verb = "insert"
	Upsert      Verb = "upsert"
	Delete      Verb = "delete"
	UpdateOlder Verb = "update older"
	DeleteOlder Verb = "delete older"
)

// Statement gives the number N to some cells of one team, or deletes them.
type Statement struct {
	Verb    Verb
	IDs     []int64
	Team, N int64
}

const olderCells = "team = ? AND n < ?"

// throughGORM runs the statement on a gorm.DB that has its table set.
func (s Statement) throughGORM(db *gorm.DB) error {
	cells := make([]Cell, len(s.IDs))
	for i, id := range s.IDs {
		cells[i] = Cell{ID: id, Team: s.Team, N: s.N}
	}
	switch s.Verb {
	case Update:
		if len(cells) == 1 {
			return db.Model(&cells[0]).Update("n", s.N).Error
		}
		return db.Model(&cells).Update("n", s.N).Error
	case Insert:
		return db.Create(&cells).Error
	case Upsert:
		return db.Clauses(clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"n"})}).Create(&cells).Error
	case Delete:
		return db.Delete(&Cell{}, s.IDs).Error
	case UpdateOlder:
		return db.Model(&Cell{}).Where(olderCells, s.Team, s.N).Update("n", s.N).Error
	case DeleteOlder:
		return db.Where(olderCells, s.Team, s.N).Delete(&Cell{}).Error
	}
	panic("remote: unknown verb " + s.Verb)
}

// sql returns the statement for database/sql.
func (s Statement) sql(table string) (text string, args []any) {
	condition, args := olderCells, []any{s.Team, s.N}
	if len(s.IDs) > 0 {
		condition, args = byKeys(s.IDs)
	}
	switch s.Verb {
	case Update, UpdateOlder:
		return fmt.Sprintf("UPDATE %s SET n = ? WHERE %s", table, condition), append([]any{s.N}, args...)
	case Delete, DeleteOlder:
		return fmt.Sprintf("DELETE FROM %s WHERE %s", table, condition), args
	case Insert, Upsert:
		text, args = fmt.Sprintf("INSERT INTO %s (id, team, n) VALUES (?, ?, ?)%s", table, strings.Repeat(", (?, ?, ?)", len(s.IDs)-1)), nil
		for _, id := range s.IDs {
			args = append(args, id, s.Team, s.N)
		}
		if s.Verb == Upsert {
			text += " ON DUPLICATE KEY UPDATE n = VALUES(n)"
		}
		return text, args
	}
	panic("remote: unknown verb " + s.Verb)
}
