@echo off
rem The command line. The quotes let this folder's path hold spaces, brackets and ampersands.
if not exist "%~dp0program\python.exe" goto incomplete
"%~dp0program\python.exe" -I -m blastwise %*
exit /b %errorlevel%

:incomplete
echo blastwise: the folder "program" is missing. Unpack the whole zip file first. 1>&2
exit /b 2
