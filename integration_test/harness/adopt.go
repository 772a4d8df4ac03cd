package harness

import (
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
)

// Adopt is Instance for a gorm.DB that the test has opened itself.
func (e *Env) Adopt(db *gorm.DB, config cacheplugin.Config) *Instance {
	e.T.Helper()
	cache := e.NewCache(config)
	Must(e.T, db.Use(cache))
	return &Instance{DB: db, Cache: cache, t: e.T}
}
