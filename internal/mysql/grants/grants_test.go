package grants

import "testing"

func TestHas(t *testing.T) {
	for _, c := range []struct {
		grants Grants
		want   bool
	}{
		{Grants{"GRANT ALL PRIVILEGES ON *.* TO `a`@`%`"}, true},
		{Grants{"GRANT SELECT, TRIGGER ON `my\\_shop`.* TO `a`@`%`"}, true},
		{Grants{`GRANT TRIGGER ON "my%".* TO "a"@"%"`}, true},
		{Grants{"GRANT TRIGGER ON `my_shop`.`items` TO `a`@`%`"}, false},
		{Grants{"GRANT TRIGGER ON `my`.* TO `a`@`%`", "GRANT SELECT ON `my_shop`.* TO `a`@`%`"}, false},
		{Grants{"GRANT TRIGGER ON *.* TO `a`@`%`", "REVOKE TRIGGER ON `my_shop`.* FROM `a`@`%`"}, false},
	} {
		if got := c.grants.Has("TRIGGER", "my_shop"); got != c.want {
			t.Errorf("%q: got %t", c.grants, got)
		}
	}
}
