// JSON for plugins, since AssemblyScript has none. You should not need to change this file.

export enum Kind { Null, Bool, Number, String, List, Object }

// A JSON value. What is absent or of another kind reads as null, false, 0, "" or empty.
export class Json {
  bool: bool = false;
  number: f64 = 0;
  text: string = "";
  // The items of a list, or the values of an object in the order of its keys.
  private values: Json[] | null = null;
  private names: string[] | null = null;
  // Where each key of a large object is.
  private places: Map<string, i32> | null = null;

  constructor(public kind: Kind = Kind.Null) {}

  static object(): Json {
    return new Json(Kind.Object);
  }

  // Makes a value of a string, a boolean, a number, or an array of them or of Json.
  static of<T>(source: T): Json {
    if (source instanceof Json) return source;
    const value = new Json();
    if (isString<T>()) {
      value.kind = Kind.String;
      value.text = <string>source;
    } else if (isArray<T>()) {
      value.kind = Kind.List;
      for (let i = 0; i < source.length; i++) value.items.push(Json.of(source[i]));
    } else if (isBoolean<T>()) {
      value.kind = Kind.Bool;
      value.bool = <bool>source;
    } else {
      value.kind = Kind.Number;
      value.number = <f64>source;
    }
    return value;
  }

  // Reads what registrar sends, which is always well formed.
  static parse(text: string): Json {
    return new Parser(text).value();
  }

  get items(): Json[] {
    if (!this.values) this.values = [];
    return this.values!;
  }

  get keys(): string[] {
    if (!this.names) this.names = [];
    return this.names!;
  }

  get(key: string): Json {
    const i = this.find(key);
    return i < 0 ? new Json() : this.items[i];
  }

  // Sets a member of an object, and returns the object.
  set<T>(key: string, value: T): Json {
    const i = this.find(key);
    this.items[i < 0 ? this.keys.push(key) - 1 : i] = Json.of(value);
    return this;
  }

  private find(key: string): i32 {
    const keys = this.keys;
    if (keys.length <= 32) return keys.indexOf(key);
    if (!this.places) this.places = new Map<string, i32>();
    const places = this.places!;
    for (let i = places.size; i < keys.length; i++) places.set(keys[i], i);
    return places.has(key) ? places.get(key) : -1;
  }

  toString(): string {
    if (this.kind == Kind.Null) return "null";
    if (this.kind == Kind.Bool) return this.bool ? "true" : "false";
    if (this.kind == Kind.String) return quote(this.text);
    if (this.kind == Kind.Number) return <f64>i64(this.number) == this.number ? i64(this.number).toString() : this.number.toString();
    const parts = new Array<string>();
    for (let i = 0; i < this.items.length; i++) {
      parts.push((this.kind == Kind.Object ? quote(this.keys[i]) + ":" : "") + this.items[i].toString());
    }
    return this.kind == Kind.Object ? "{" + parts.join(",") + "}" : "[" + parts.join(",") + "]";
  }
}

const QUOTE = 0x22, BACKSLASH = 0x5c, SPACE = 0x20;

function quote(text: string): string {
  const parts = ['"'];
  let start = 0;
  for (let i = 0; i < text.length; i++) {
    const c = text.charCodeAt(i);
    if (c < SPACE || c == QUOTE || c == BACKSLASH) {
      parts.push(text.slice(start, i) + "\\u" + c.toString(16).padStart(4, "0"));
      start = i + 1;
    }
  }
  return parts.join("") + text.slice(start) + '"';
}

class Parser {
  private at: i32 = 0;

  constructor(private text: string) {}

  value(): Json {
    if (this.skip('"')) return Json.of(this.string());
    if (this.skip("{")) return this.members(Json.object(), "}");
    if (this.skip("[")) return this.members(new Json(Kind.List), "]");
    if (this.skip("null")) return new Json();
    if (this.skip("true")) return Json.of(true);
    if (this.skip("false")) return Json.of(false);
    const start = this.at;
    while (this.at < this.text.length && "0123456789+-.eE".includes(this.text.charAt(this.at))) this.at++;
    assert(this.at > start);
    return Json.of(parseFloat(this.text.slice(start, this.at)));
  }

  private members(into: Json, end: string): Json {
    while (!this.skip(end)) {
      if (into.kind == Kind.Object) {
        this.skip('"');
        into.keys.push(this.string());
        this.skip(":");
      }
      into.items.push(this.value());
      this.skip(",");
    }
    return into;
  }

  private string(): string {
    const text = this.text;
    let parts: string[] | null = null; // adding to a string would copy it for every escape
    let start = this.at, at = start;
    for (; text.charCodeAt(at) != QUOTE; at++) {
      assert(at < text.length);
      if (text.charCodeAt(at) != BACKSLASH) continue;
      if (!parts) parts = new Array<string>();
      parts.push(text.slice(start, at++));
      if (text.charAt(at) == "u") {
        parts.push(String.fromCharCode(i32.parse(text.slice(at + 1, at + 5), 16)));
        at += 4;
      } else {
        parts.push('"\\/\b\f\n\r\t'.charAt('"\\/bfnrt'.indexOf(text.charAt(at))));
      }
      start = at + 1;
    }
    this.at = at + 1;
    return parts ? parts.join("") + text.slice(start, at) : text.slice(start, at);
  }

  private skip(word: string): bool {
    while (u32(this.text.charCodeAt(this.at)) <= u32(SPACE)) this.at++;
    const found = this.text.charCodeAt(this.at) == word.charCodeAt(0); // one letter tells them apart
    if (found) this.at += word.length;
    return found;
  }
}
