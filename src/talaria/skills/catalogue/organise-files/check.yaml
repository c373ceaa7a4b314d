prompt: Gather all the photos under inbox into one flat directory, photos.
files:
  inbox/trip/IMG 1.jpg: |
    sea
  inbox/home/IMG 1.jpg: |
    cat
  inbox/дача.jpg: |
    garden
command: '[ "$(cat photos/*.jpg | sort | xargs)" = "cat garden sea" ]'
