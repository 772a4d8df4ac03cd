package callbacks

import (
	"reflect"
	"strings"

	"gorm.io/gorm"
)

// processor is one of GORM's chains of callbacks, whose type is not exported.
type processor interface {
	Get(name string) func(*gorm.DB)
	Replace(name string, callback func(*gorm.DB)) error
}

// chain is a processor's list of callbacks. GORM has no accessor for it: if the field goes, the
// value is invalid and no chain counts as known.
type chain struct{ reflect.Value }

func chainOf(p processor) chain { return chain{reflect.ValueOf(p).Elem().FieldByName("callbacks")} }

// only reports whether every callback is a known one, or tracing's, which changes no statement.
func (c chain) only(known func(name string) bool) bool {
	if !c.IsValid() {
		return false
	}
	for i := range c.Len() {
		if name := c.Index(i).Elem().FieldByName("name").String(); !known(name) && !strings.HasPrefix(name, "otel:") {
			return false
		}
	}
	return true
}
