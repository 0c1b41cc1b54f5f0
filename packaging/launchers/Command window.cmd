@echo off
rem For a double click: a window in which "blastwise" is a command. No setting is changed.
title blastwise
set "PATH=%~dp0;%PATH%"
cd /d "%USERPROFILE%"
echo Type "blastwise --help" to see the commands, and "cd /d FOLDER" to go to your files.
"%ComSpec%" /k
