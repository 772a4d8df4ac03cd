package soak_test

import (
	"database/sql"
	"errors"
	"strings"

	"gorm.io/gorm"
)

type record struct {
	ID      int
	Version int64
}

type statement struct {
	text string
	args []any
}

// front is one of the ways to use the cache.
type front interface {
	// read returns the versions of the rows that exist, by key.
	read(table string, ids []int) (map[int]int64, error)
	exec(statement) error
	// transact runs a statement in a transaction, and meanwhile before that ends.
	transact(s statement, meanwhile func() error, commit bool) error
}

type gormFront struct{ db *gorm.DB }

func (f gormFront) read(table string, ids []int) (map[int]int64, error) {
	var rows []record
	err := f.db.Table(table).Order("id").Find(&rows, ids).Error
	versions := map[int]int64{}
	for _, row := range rows {
		versions[row.ID] = row.Version
	}
	return versions, err
}

func (f gormFront) exec(s statement) error { return f.db.Exec(s.text, s.args...).Error }

func (f gormFront) transact(s statement, meanwhile func() error, commit bool) error {
	tx := f.db.Begin()
	if err := errors.Join(tx.Exec(s.text, s.args...).Error, meanwhile()); err != nil || !commit {
		return errors.Join(err, tx.Rollback().Error)
	}
	return tx.Commit().Error
}

type sqlFront struct{ db *sql.DB }

func (f sqlFront) read(table string, ids []int) (map[int]int64, error) {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = id
	}
	rows, err := f.db.Query("SELECT id, version FROM "+table+" WHERE id IN (?"+strings.Repeat(", ?", len(ids)-1)+") ORDER BY id", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	versions := map[int]int64{}
	for rows.Next() {
		var row record
		if err := rows.Scan(&row.ID, &row.Version); err != nil {
			return nil, err
		}
		versions[row.ID] = row.Version
	}
	return versions, rows.Err()
}

func (f sqlFront) exec(s statement) error {
	_, err := f.db.Exec(s.text, s.args...)
	return err
}

func (f sqlFront) transact(s statement, meanwhile func() error, commit bool) error {
	tx, err := f.db.Begin()
	if err != nil {
		return err
	}
	_, err = tx.Exec(s.text, s.args...)
	if err := errors.Join(err, meanwhile()); err != nil || !commit {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}
