package sqlite

import (
	"database/sql/driver"
	"io"
	"math"
	"time"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/sql@0.1.0 query
func query(statement string, parameters, count uint32, out *abi.Out)

// value is the contract's value as it lies in memory.
type value struct {
	kind uint8
	bits uint64
}

const (
	null = iota
	integer
	float
	text
	blob
)

func listValue(kind uint8, list abi.List) value {
	return value{kind, uint64(list.Len)<<32 | uint64(list.Start)}
}

func lower(loan *abi.Loan, from driver.Value) value {
	switch from := from.(type) {
	case int64:
		return value{integer, uint64(from)}
	case bool:
		if from {
			return value{integer, 1}
		}
		return value{integer, 0}
	case float64:
		return value{float, math.Float64bits(from)}
	case string:
		return listValue(text, loan.Text(from))
	case time.Time:
		// SQLite's own form, which sorts as text.
		return listValue(text, loan.Text(from.UTC().Format("2006-01-02 15:04:05.999999999")))
	case []byte:
		if from != nil {
			return listValue(blob, abi.Lend(loan, from))
		}
	}
	return value{kind: null}
}

func (v value) lift() driver.Value {
	list := abi.List{Start: uint32(v.bits), Len: uint32(v.bits >> 32)}
	switch v.kind {
	case integer:
		return int64(v.bits)
	case float:
		return math.Float64frombits(v.bits)
	case text:
		return list.String()
	case blob:
		return list.Bytes()
	}
	return nil
}

type statement string

func (statement) Close() error  { return nil }
func (statement) NumInput() int { return -1 }

func (s statement) Exec(arguments []driver.Value) (driver.Result, error) {
	return execute(s, arguments, func(from outcome) driver.Result { return driver.RowsAffected(from.changed) })
}

func (s statement) Query(arguments []driver.Value) (driver.Rows, error) {
	return execute(s, arguments, outcome.lift)
}

func execute[T any](s statement, arguments []driver.Value, lift func(outcome) T) (T, error) {
	var loan abi.Loan
	defer loan.End()
	values := make([]value, len(arguments))
	for i, argument := range arguments {
		values[i] = lower(&loan, argument)
	}
	list := abi.Lend(&loan, values)
	return abi.Try(func(out *abi.Out) { query(abi.Text(string(s)), list.Start, list.Len, out) }, lift)
}

// outcome is the contract's rows as they lie in memory.
type outcome struct {
	columns, rows abi.List
	changed       int64
}

func (from outcome) lift() driver.Rows {
	found := &rows{from.columns.Strings(), make([]driver.Value, 0, from.columns.Len*from.rows.Len)}
	for _, row := range abi.View[abi.List](from.rows) {
		for _, cell := range abi.View[value](row) {
			found.cells = append(found.cells, cell.lift())
		}
	}
	return found
}

type rows struct {
	columns []string
	cells   []driver.Value
}

func (r *rows) Columns() []string { return r.columns }
func (r *rows) Close() error      { return nil }

func (r *rows) Next(row []driver.Value) error {
	if len(r.cells) == 0 {
		return io.EOF
	}
	r.cells = r.cells[copy(row, r.cells):]
	return nil
}
