package contract_test

import (
	"database/sql"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

// The models of the differential test, which between them have every kind of key and relation.

type Company struct {
	ID   int32
	Name string
}

type User struct {
	gorm.Model
	Email     *string
	Name      string
	Age       int
	Active    bool
	Score     float32
	Balance   string
	Big       uint64
	Avatar    []byte `json:"-"`
	Note      sql.NullString
	Prefs     map[string]int `gorm:"serializer:json"`
	Born      *time.Time
	CompanyID *int32
	Company   *Company
	Orders    []Order
	Tags      []Tag `gorm:"many2many:user_tags"`
	Finds     int   `gorm:"-"`
}

func (u *User) AfterFind(*gorm.DB) error {
	u.Finds++
	return nil
}

type Order struct {
	ID     uint64
	UserID uint
	Total  int
}

type Line struct {
	OrderID uint64 `gorm:"primaryKey;autoIncrement:false"`
	No      int8   `gorm:"primaryKey;autoIncrement:false"`
	Qty     int
}

type Tag struct {
	Code string `gorm:"primaryKey"`
	Uses int
}

type Token struct {
	ID   []byte `gorm:"primaryKey"`
	Uses int
}

// Tally is written by a trigger on lines.
type Tally struct {
	ID  int
	Qty int
}

func createShop(env *harness.Env) {
	env.Exec(
		"CREATE TABLE companies (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) NOT NULL)",
		`CREATE TABLE users (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
			created_at DATETIME(6), updated_at DATETIME(6), deleted_at DATETIME(6), email VARCHAR(30) UNIQUE,
			name VARCHAR(20) NOT NULL DEFAULT '', age INT NOT NULL DEFAULT 0, active BOOL, score FLOAT, balance DECIMAL(30,4),
			big BIGINT UNSIGNED, avatar BLOB, note TEXT, prefs JSON, born TIMESTAMP(6) NULL, company_id INT, KEY (deleted_at),
			CONSTRAINT employer FOREIGN KEY (company_id) REFERENCES companies (id) ON DELETE SET NULL ON UPDATE CASCADE)`,
		`CREATE TABLE orders (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, user_id BIGINT UNSIGNED, total INT,
			CONSTRAINT buyer FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)`,
		"CREATE TABLE `lines` (order_id BIGINT UNSIGNED, no TINYINT, qty INT, PRIMARY KEY (order_id, no), "+
			"CONSTRAINT part FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)",
		"CREATE TABLE tags (code VARCHAR(8) PRIMARY KEY, uses INT) CHARSET utf8mb4",
		"CREATE TABLE user_tags (user_id BIGINT UNSIGNED, tag_code VARCHAR(8), PRIMARY KEY (user_id, tag_code))",
		"CREATE TABLE tokens (id BINARY(16) PRIMARY KEY, uses INT)",
		"CREATE TABLE tallies (id INT PRIMARY KEY, qty INT)",
		"CREATE TRIGGER tally AFTER INSERT ON `lines` FOR EACH ROW "+
			"INSERT INTO tallies VALUES (NEW.no, NEW.qty) ON DUPLICATE KEY UPDATE qty = qty + NEW.qty",
		"INSERT INTO companies (name) VALUES ('a'), ('b'), ('c'), ('d')",
		"INSERT INTO users (email, name, age, company_id) VALUES ('u1@x', 'n1', 1, 1), ('u2@x', 'n2', 2, 2), (NULL, '', 3, 1), ('u4@x', 'N1', 4, NULL)",
		"INSERT INTO orders (user_id, total) VALUES (1, 1), (1, 2), (2, 3), (3, 4)",
		"INSERT INTO `lines` VALUES (1, 1, 1), (1, 2, 2), (2, 1, 3), (3, 1, 4)",
		"INSERT INTO tags VALUES ('go', 1), ('sql', 2)",
	)
}
