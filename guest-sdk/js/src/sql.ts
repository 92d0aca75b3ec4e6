import * as host from "hostler:http/sql@0.1.0";

import { type Data, toBytes } from "./bytes.ts";
import { ask } from "./error.ts";

/** An integer is a bigint only if a number cannot hold it. */
export type SqlValue = null | number | bigint | string | Uint8Array;
export type SqlParameter = null | boolean | number | bigint | Data;

function send(value: SqlParameter): host.Value {
  if (value === null) return { tag: "null" };
  if (typeof value === "string") return { tag: "text", val: value };
  if (typeof value === "number" && !Number.isSafeInteger(value)) return { tag: "real", val: value };
  if (typeof value === "object") return { tag: "blob", val: toBytes(value) };
  const integer = BigInt(value);
  if (BigInt.asIntN(64, integer) !== integer) throw new RangeError(`${integer} does not fit 64 bits`);
  return { tag: "integer", val: integer };
}

function receive({ val }: host.Value): SqlValue {
  return typeof val === "bigint" && Number.isSafeInteger(Number(val)) ? Number(val) : (val ?? null);
}

/** The app's SQL database. A transaction that has not committed is rolled back when the call ends. */
export const sql = {
  /** One statement, with `?` for each parameter. A row has a property for each column. */
  query<Row = Record<string, SqlValue>>(
    statement: string,
    ...parameters: SqlParameter[]
  ): { rows: Row[]; changed: number } {
    const { columns, rows, changed } = ask(host.query, statement, parameters.map(send));
    const named = (row: host.Value[]) => Object.fromEntries(row.map((value, at) => [columns[at], receive(value)]));
    return { rows: rows.map(named) as Row[], changed: Number(changed) };
  },
  /** Any number of statements, with no parameters and no rows. */
  script: (statements: string): void => ask(host.script, statements),
};
