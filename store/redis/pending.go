package redis

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const pendingSuffix = ".jsonl"

// pendingFiles keeps a backlog on disk, a record to a line.
//
// Several processes may share the directory without a lock. One that starts takes
// over every file by renaming it, and a writer that finds its file gone writes again.
// A file is removed only by its owner, once all of it has been sent.
type pendingFiles struct {
	directory string
	current   string // the file that is being appended to, or ""
	closed    []string
}

func newFileName(directory string) string { return filepath.Join(directory, newNonce()+pendingSuffix) }

// write returns once the records would survive a crash.
func (p *pendingFiles) write(records []record) error {
	if len(records) == 0 {
		return nil
	}
	// The first line feed ends a line that a failed write may have left unfinished.
	text := []byte{'\n'}
	for _, r := range records {
		text = append(append(text, r.encode()...), '\n')
	}
	if p.current == "" {
		p.current = newFileName(p.directory)
	}
	for {
		if err := appendTo(p.current, text); err != nil {
			return err
		}
		if _, err := os.Stat(p.current); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}

func appendTo(name string, text []byte) error {
	directory := filepath.Dir(name)
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		syncDirectory(directory)
		syncDirectory(filepath.Dir(directory))
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), file.Close())
}

// syncDirectory makes a new name last, on the systems that can be asked to.
func syncDirectory(name string) {
	if directory, err := os.Open(name); err == nil {
		_ = directory.Sync()
		_ = directory.Close()
	}
}

// take returns all files, and leaves later records to a new one.
func (p *pendingFiles) take() []string {
	names := p.closed
	if p.current != "" {
		names = append(names, p.current)
	}
	p.current, p.closed = "", nil
	return names
}

func removeFiles(names []string) {
	for _, name := range names {
		_ = os.Remove(name) // if it stays, its purges are only sent once more
	}
}

// adoptFiles takes over a directory's files, and returns their records and new names.
func adoptFiles(directory string) (records []record, names []string, err error) {
	entries, err := os.ReadDir(directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !strings.HasSuffix(e.Name(), pendingSuffix) })
	for _, entry := range entries {
		name := newFileName(directory)
		if failure := os.Rename(filepath.Join(directory, entry.Name()), name); errors.Is(failure, fs.ErrNotExist) {
			continue // another process was faster
		} else if failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		text, failure := os.ReadFile(name)
		if failure == nil {
			var read []record
			read, failure = parsePending(name, text)
			records, names = append(records, read...), append(names, name)
		}
		err = errors.Join(err, failure)
	}
	return records, names, err
}

// parsePending returns the records that it can read. A last line without its line
// feed is no error: it was never acknowledged.
func parsePending(name string, text []byte) (records []record, err error) {
	for line := range bytes.Lines(text) {
		if len(line) == 1 || line[len(line)-1] != '\n' {
			continue
		}
		var r record
		if failure := json.Unmarshal(line, &r); failure != nil {
			err = fmt.Errorf("%s: %w", name, failure)
			continue
		}
		records = append(records, r)
	}
	return records, err
}
