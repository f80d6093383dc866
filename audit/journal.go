package audit

import (
	"os"
	"path/filepath"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A journal is what calls wait for. To sync a file that has grown, the kernel must also commit its
// new size, which takes as long again or longer. So the lines that the file has not yet synced are
// copied here, over those that it has, and this is synced instead. The file's own turn comes within
// syncEvery. Readers take from the journal whatever a power failure has cost the file.
type journal struct {
	*os.File
	opened fileID
	// start is the length of its header.
	start int
}

// openJournal makes an empty journal. All that an old one holds must be synced in its file. The
// caller syncs the folder.
func openJournal(dir string) (journal, error) {
	file, opened, err := openFile(filepath.Join(dir, logfile.JournalFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	return journal{File: file, opened: opened}, err
}

// write makes the journal hold lines, of which it has the first held bytes already.
func (j *journal) write(header logfile.JournalHeader, lines []byte, held int) error {
	if held > 0 {
		_, err := j.WriteAt(lines[held:], int64(j.start+held))
		return err
	}
	content := header.AppendTo(nil)
	j.start = len(content)
	_, err := j.WriteAt(append(content, lines...), 0)
	return err
}

// cut leaves only the first held bytes of the journal's lines.
func (j *journal) cut(held int) error { return j.Truncate(int64(j.start + held)) }
