// Package sqlite is the app's database, for database/sql.
//
// The host gives each call one connection, so a transaction takes in all of that request's statements. The end of the request
// rolls back one that is still open.
package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/sql@0.1.0 script
func script(statements string, out *abi.Out)

// Open needs no request, so a package's variable can hold its result.
func Open() *sql.DB { return sql.OpenDB(database{}) }

// Script runs any number of statements, with no parameters and no rows. Exec takes only one.
func Script(statements string) error {
	return abi.Do(func(out *abi.Out) { script(abi.Text(statements), out) })
}

// database is the driver, its connection and its transaction, since the host has all of their state.
type database struct{}

func (d database) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d database) Open(string) (driver.Conn, error)             { return d, nil }
func (d database) Driver() driver.Driver                        { return d }
func (database) Prepare(text string) (driver.Stmt, error)       { return statement(text), nil }
func (database) Close() error                                   { return nil }
func (d database) Begin() (driver.Tx, error)                    { return d, run("BEGIN") }
func (database) Commit() error                                  { return run("COMMIT") }
func (database) Rollback() error                                { return run("ROLLBACK") }

func run(text statement) error {
	_, err := text.Exec(nil)
	return err
}
