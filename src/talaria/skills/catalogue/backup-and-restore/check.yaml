prompt: Back up the directory site into a .tar.gz file in backups/, and make sure that it restores.
files:
  site/index.html: |
    <h1>Hi</h1>
  site/.htaccess: |
    Options -Indexes
command: tar tzf backups/*.tar.gz | grep -q .htaccess && tar tzf backups/*.tar.gz | grep -q index.html && [ -s site/index.html
  ]
