package statement

import (
	"testing"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	gormclause "gorm.io/gorm/clause"
)

var gormExamples = []example{
	{"SELECT * FROM `users` WHERE `users`.`id` = ? AND `users`.`deleted_at` IS NULL ORDER BY `users`.`id` LIMIT ?",
		"Lookup users where[id=?0 deleted_at:null] order[{id false}] limit ?1"},
	{"SELECT * FROM `users` WHERE `users`.`deleted_at` IS NULL AND `users`.`id` = ? ORDER BY `users`.`id` DESC LIMIT ?",
		"Lookup users where[deleted_at:null id=?0] order[{id true}] limit ?1"},
	{"SELECT `users`.`id`,`users`.`name` FROM `users` WHERE `users`.`id` IN (?,?,?)", "Lookup users (id,name) where[id=?0,?1,?2]"},
	{"SELECT * FROM `users` WHERE `users`.`id` IN (NULL)", "Lookup users where[id=<nil>]"},
	{"SELECT * FROM `users` WHERE (id = ? OR id = ?) AND `users`.`deleted_at` IS NULL", "Lookup users where[id=?0,?1 deleted_at:null]"},
	{"SELECT * FROM `lines` WHERE (`lines`.`a`,`lines`.`b`) IN ((?,?),(?,?))", "Lookup lines where[a,b=?0,?1,?2,?3]"},
	{"SELECT count(*) FROM `users` WHERE id = ?", "Harmless users"},
	{"SELECT * FROM `users` WHERE id = ? LIMIT ? OFFSET ?", "Harmless users"},
	{"SELECT * FROM `jobs` WHERE id = ? LIMIT ? FOR UPDATE SKIP LOCKED", "Harmless jobs locking"},
	{"SELECT `users`.`id`,`Company`.`id` AS `Company__id` FROM `users` LEFT JOIN `companies` `Company` ON `users`.`company_id` = `Company`.`id`",
		"Harmless users,companies"},
	{"INSERT INTO `users` (`name`,`age`) VALUES (?,?),(?,DEFAULT)", "Insert users (name,age) rows[?0,?1|?2,default]"},
	{"INSERT INTO `users` () VALUES()", "Insert users () rows[]"},
	{"INSERT INTO `users` VALUES()", "Insert users rows[]"},
	{"INSERT INTO `users` (`name`) VALUES (?) RETURNING `id`", "Insert users returns (name) rows[?0]"},
	{"INSERT INTO `pets` (`name`,`id`) VALUES (?,?) ON DUPLICATE KEY UPDATE `id`=`id`", "Insert pets (name,id) rows[?0,?1] set[id=same]"},
	{"INSERT INTO `pets` (`name`,`id`) VALUES (?,?) ON DUPLICATE KEY UPDATE `updated_at`=?,`name`=VALUES(`name`) RETURNING `id`",
		"Insert pets returns (name,id) rows[?0,?1] set[updated_at=?2 name=new]"},
	{"UPDATE `users` SET `age`=age + ?,`updated_at`=? WHERE `users`.`deleted_at` IS NULL AND `id` = ?",
		"Update users set[age=expr updated_at=?1] where[deleted_at:null id=?2] from{`users` WHERE (`users`.`deleted_at` IS NULL) AND (`id` = ?)}[2]"},
	{"UPDATE `users` SET `name`=? WHERE age > ? ORDER BY id LIMIT ?",
		"Update users set[name=?0] where[age>?1] limit ?2 from{`users` WHERE (age > ?)}[1]"},
	{"DELETE FROM `users` WHERE `users`.`id` IN (?,?)", "Delete users where[id=?0,?1] from{`users` WHERE (`users`.`id` IN (?,?))}[0 1]"},
	{"SAVEPOINT sp1234", "Harmless"},
	{"ROLLBACK TO SAVEPOINT sp1234", "Harmless"},
	{"SELECT VERSION()", "Harmless"},
	{"SELECT DATABASE()", "Harmless"},
	{"SELECT SCHEMA_NAME from Information_schema.SCHEMATA where SCHEMA_NAME LIKE ? ORDER BY SCHEMA_NAME=? DESC,SCHEMA_NAME limit 1",
		"Harmless Information_schema/SCHEMATA"},
	{"SET FOREIGN_KEY_CHECKS = 0;", "Harmless"},
	{"DROP TABLE IF EXISTS `users` CASCADE", "Schema users"},
	{"CREATE TABLE `pets` (`id` bigint unsigned AUTO_INCREMENT,`at` datetime(3) NULL,PRIMARY KEY (`id`),INDEX `i` (`at`)," +
		"CONSTRAINT `fk` FOREIGN KEY (`user_id`) REFERENCES `users`(`id`))", "Schema pets"},
	{"ALTER TABLE `users` MODIFY COLUMN `name` varchar(10)", "Schema users"},
	{"ALTER TABLE `users` RENAME COLUMN `a` TO `b`", "Schema users"},
	{"ALTER TABLE `users` RENAME INDEX `a` TO `b`", "Schema users"},
	{"ALTER TABLE `users` RENAME TO `people`", "Schema users,people"},
	{"CREATE UNIQUE INDEX `i` ON `users`(`name`)", "Schema users"},
	{"DROP INDEX `i` ON `users`", "Schema users"},
}

func TestGORM(t *testing.T) { check(t, gormExamples) }

// TestGORMBuilder notices when a new GORM writes an everyday query in a way that is not understood.
func TestGORMBuilder(t *testing.T) {
	type User struct {
		ID        uint
		Name      string
		DeletedAt gorm.DeletedAt
	}
	type Line struct {
		A, B int `gorm:"primaryKey"`
	}
	dialector := mysql.New(mysql.Config{Conn: struct{ gorm.ConnPool }{}, SkipInitializeWithVersion: true})
	db, err := gorm.Open(dialector, &gorm.Config{DryRun: true, SkipDefaultTransaction: true})
	if err != nil {
		t.Fatal(err)
	}
	sql := func(tx *gorm.DB) string { return tx.Statement.SQL.String() }
	const live = " from{`users` WHERE (`users`.`deleted_at` IS NULL) AND (`id` = ?)}"
	check(t, []example{
		{sql(db.First(&User{}, 1)), "Lookup users where[id=?0 deleted_at:null] order[{id false}] limit ?1"},
		{sql(db.Last(&User{ID: 1})), "Lookup users where[deleted_at:null id=?0] order[{id true}] limit ?1"},
		{sql(db.Select("name").Find(&[]User{}, []int{1, 2})), "Lookup users (name) where[id=?0,?1 deleted_at:null]"},
		{sql(db.Where("id = ?", 1).Or("id = ?", 2).Find(&[]User{})), "Lookup users where[id=?0,?1 deleted_at:null]"},
		{sql(db.Where("(a, b) IN ?", [][]any{{1, 2}, {3, 4}}).Find(&[]Line{})), "Lookup lines where[a,b=?0,?1,?2,?3]"},
		{sql(db.Create(&[]User{{ID: 1}, {}})), "Insert users (name,deleted_at,id) rows[?0,?1,?2|?3,?4,default]"},
		{sql(db.Table("t").Create(&struct{ ID uint }{})), "Insert t rows[]"},
		{sql(db.Clauses(gormclause.OnConflict{DoNothing: true}).Create(&User{})), "Insert users (name,deleted_at) rows[?0,?1] set[id=same]"},
		{sql(db.Save(&[]User{{ID: 1}})), "Insert users (name,deleted_at,id) rows[?0,?1,?2] set[name=new deleted_at=new]"},
		{sql(db.Save(&User{ID: 1})), "Update users set[name=?0 deleted_at=?1] where[deleted_at:null id=?2]" + live + "[2]"},
		{sql(db.Delete(&[]Line{{1, 2}})), "Delete lines where[a,b=?0,?1] from{`lines` WHERE ((`lines`.`a`,`lines`.`b`) IN ((?,?)))}[0 1]"},
	})
}
