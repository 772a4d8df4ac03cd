package engine

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/cacheplugin/cacheplugin/internal/rowkey"
)

// spoolMemory is how many bytes a spool keeps in memory.
const spoolMemory = 256 << 10

// spool is a list of IDs, one a line, that overflows into a temporary file.
type spool struct {
	file *os.File // nil until needed
	tail bytes.Buffer
}

func (s *spool) add(id rowkey.ID) (err error) {
	if s.tail.WriteString(string(id) + "\n"); s.tail.Len() < spoolMemory {
		return nil
	}
	if s.file == nil {
		s.file, err = os.CreateTemp("", "cacheplugin-warm-")
	}
	if err == nil {
		_, err = s.tail.WriteTo(s.file)
	}
	if err != nil {
		return fmt.Errorf("keeping a warm-up's keys in a temporary file: %w", err)
	}
	return nil
}

// replay visits the IDs in batches. It can be called once.
func (s *spool) replay(size int, visit func([]rowkey.ID) error) error {
	var all io.Reader = &s.tail
	if s.file != nil {
		if _, err := s.file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		all = io.MultiReader(s.file, all)
	}
	var batch []rowkey.ID
	lines := bufio.NewScanner(all)
	for lines.Scan() {
		if batch = append(batch, rowkey.ID(lines.Text())); len(batch) == size {
			if err := visit(batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return visit(batch)
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // its content is of no further use
		_ = os.Remove(s.file.Name())
	}
}
